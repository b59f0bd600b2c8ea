"""The instance type that a MachineDeployment offers."""

import pytest

from nodepack import Taint
from servicescale.api.nodeclaim import NodeClaim
from servicescale.nodes.providers.clusterapi import templates
from servicescale.nodes.providers.clusterapi.sampling import GroupNode, build_sample
from tests.nodes.providers.clusterapi.builders import build_group, build_node

HINT = "capacity.cluster-autoscaler.kubernetes.io/"


STATUS = {"capacity": {"cpu": 4, "memory": "16Gi"}}
OURS = {"servicescale.io/node-group": "workers"}


def test_annotations_override_the_template_and_a_node_overrides_both():
    hints = {"memory": "8Gi", "gpu-count": "2", "maxPods": "20", "taints": "gpu=yes:NoSchedule, a:PreferNoSchedule"}
    hints["labels"] = "team=ml, karpenter.sh/capacity-type=spot"
    given = build_group(annotations={HINT + key: value for key, value in hints.items()})
    kind = templates.build_instance_type(given, STATUS | {"nodeInfo": {"architecture": "arm64"}}, None)
    assert kind.allocatable == {"cpu": 4000, "memory": 8 * 2**30, "pods": 20, "nvidia.com/gpu": 2}
    assert kind.labels == {"kubernetes.io/arch": "arm64", "kubernetes.io/os": "linux", "team": "ml"} | OURS
    assert kind.offerings[0][:2] == ("default", "spot") and templates.parse_taints(given) == {Taint("gpu", "yes")}
    status = {"capacity": {"cpu": "4", "nvidia.com/gpu": "0"}, "allocatable": {"cpu": "3900m", "nvidia.com/gpu": "0"}}
    node = build_node(labels={"topology.kubernetes.io/zone": "east"}, **status)
    measured = templates.build_instance_type(given, STATUS, build_sample(given, [GroupNode(node)]))
    assert measured.allocatable == kind.allocatable | {"cpu": 3900} and measured.offerings[0].zone == "east"


def test_the_next_node_has_the_labels_and_taints_that_all_ready_nodes_got_from_the_group():
    shared = {"disk": "ssd", "team": "a", "node.kubernetes.io/instance-type": "m5.large", "karpenter.sh/nodepool": "p"}
    taints = ["gpu", "pool", "node.kubernetes.io/disk-pressure"]
    spec = {"nodeClassRef": {"name": "c"}, "taints": [{"key": "pool", "effect": "NoSchedule"}]}
    metadata = {"name": "claim", "labels": {"team": "a", "disk": "ssd"}}
    claim = NodeClaim.parse({"metadata": metadata, "spec": spec, "status": {"details": {"predictedLabels": "disk"}}})
    nodes = [
        GroupNode(build_node("starting", ready=False)),
        GroupNode(build_node("a", shared | {"debug": "yes"}, [*taints, "debug"])),
        GroupNode(build_node("b", shared, taints), claim),
    ]
    group = build_group()
    sample = build_sample(group, nodes)
    labels = templates.build_instance_type(group, {}, sample).labels
    assert labels == {"kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux", "disk": "ssd"} | OURS
    assert templates.parse_taints(group, sample) == {Taint("gpu")}
    assert templates.list_sampled_label_keys(group, sample) == ["disk"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (build_group(min_size=10), "no larger than"),
        (build_group(min_size=-1), "whole numbers"),
        (build_group(annotations={f"{HINT}memory": "16 gigs"}), f"{HINT}memory"),
        (build_group(annotations={f"{HINT}labels": "a=b c"}), "not a valid key=value"),
        (build_group(annotations={templates.PRICE: "nan"}), "a number above 0"),
        (build_group(annotations={templates.PRICE: "0,5"}), "a number above 0"),
        (build_group(rollout={"strategy": {"type": "OnDelete"}}), "OnDelete"),
        (build_group(strategy={"type": "OnDelete"}), "OnDelete"),
    ],
)
def test_a_group_that_cannot_be_used_says_what_to_correct(given, message):
    with pytest.raises(ValueError, match=message):
        templates.build_instance_type(given, STATUS, None)
