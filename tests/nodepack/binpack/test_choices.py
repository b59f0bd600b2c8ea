"""Which launch choices a new node gets."""

from dataclasses import replace

import pytest

from nodepack import Cluster, Requirement, pack
from tests.nodepack.builders import app, machine, one_of, pool

GPU = {"nvidia.com/gpu": 1}
PLAIN = machine("c5.18xlarge", 72, 144, 3.0)
LARGER = machine("c5.24xlarge", 96, 192, 4.0)
METAL = machine("c5.metal", 96, 192, 4.0)
WITH_GPU = machine("g5.16xlarge", 64, 256, 5.0, extra=GPU)
METAL_WITH_GPU = machine("g4dn.metal", 96, 384, 7.0, extra=GPU)
CHEAP_GPU = machine("g4dn.16xlarge", 64, 256, 2.0, extra=GPU)


def list_types(types, requirements=(), **pod):
    (node,) = pack(
        [app("web", cpus=60, **pod)], Cluster(pools=[pool(types=types, requirements=requirements)])
    ).new_nodes
    return list(dict.fromkeys(choice.instance_type for choice in node.choices))


@pytest.mark.parametrize(
    ("types", "pod", "expected"),
    [
        ([METAL, WITH_GPU, METAL_WITH_GPU, LARGER, PLAIN], {}, [PLAIN, LARGER]),
        ([METAL, LARGER], {}, [LARGER]),
        ([METAL, WITH_GPU], {}, [METAL]),
        ([WITH_GPU, METAL_WITH_GPU, PLAIN], {"extra": GPU}, [WITH_GPU]),
        ([METAL_WITH_GPU, PLAIN], {"extra": GPU}, [METAL_WITH_GPU]),
        # A plan never costs more for this rule.
        ([CHEAP_GPU, WITH_GPU, PLAIN], {}, [CHEAP_GPU, PLAIN]),
    ],
)
def test_metal_and_accelerators_are_choices_only_if_nothing_else_fits(types, pod, expected):
    assert list_types(types, **pod) == [instance_type.name for instance_type in expected]


def test_min_values_may_need_a_special_type():
    two_types = Requirement("node.kubernetes.io/instance-type", "Exists", (), 2)
    assert list_types([PLAIN, METAL, WITH_GPU], (two_types,)) == [PLAIN.name, METAL.name]


def test_pools_and_pods_can_select_the_labels_of_a_zone():
    labelled = replace(PLAIN, zone_labels={zone: {"zone-id": f"id-{zone}"} for zone in "abc"})
    pools = [pool(types=[labelled], requirements=(Requirement("zone-id", "NotIn", ("id-a",)),))]
    for selector, zones in [((), {"b", "c"}), (one_of("zone-id", "id-a", "id-c"), {"c"})]:
        (node,) = pack([app("web", node_selector=selector)], Cluster(pools=pools)).new_nodes
        assert {choice.zone for choice in node.choices} == zones and node.labels["zone-id"] == f"id-{node.zone}"
