import pytest

from servicescale.runtime.resources import Resource
from servicescale.workloads.custom_kinds import CustomWorkloadResource, parse_scale_paths
from servicescale.workloads.workload import ReplicaCounts, ScalableWorkload
from tests.builders import raw_workload

WIDGETS = Resource("example.com/v1", "Widget", "widgets")


@pytest.mark.parametrize(
    ("pods", "remaining"),
    [
        (ReplicaCounts(total=3, updated=3, available=3), 0),
        (ReplicaCounts(total=3, updated=3, available=2), 1),
        (ReplicaCounts(total=5, updated=5, available=5), 2),
        (ReplicaCounts(total=4, updated=3, available=4), 1),
        (ReplicaCounts(total=4, updated=1, available=3), 6),
        (ReplicaCounts(total=3, updated=1, available=3, partitioned=2), 0),
        (ReplicaCounts(), 3),
    ],
)
def test_pods_remaining_of_three(pods, remaining):
    assert pods.count_remaining(3) == remaining


def test_any_kind_with_replicas_and_a_selector_is_a_workload():
    widget = ScalableWorkload.parse(WIDGETS, raw_workload({"replicas": 2}, {"replicas": 2, "readyReplicas": 2}))
    assert (widget.is_observed, widget.pods.count_remaining(2), widget.selector) == (True, 0, "app=web")
    with pytest.raises(ValueError, match=r"no spec\.replicas"):
        ScalableWorkload.parse(WIDGETS, raw_workload({}, {}))
    with pytest.raises(ValueError, match="no selector"):
        ScalableWorkload.parse(WIDGETS, raw_workload({"replicas": 1, "selector": None}, {}))


def test_a_selector_may_have_any_number_of_expressions():
    expressions = [{"key": f"k{index}", "operator": "Exists"} for index in range(65)]
    selector = {"matchLabels": {"app": "web"}, "matchExpressions": expressions}
    widget = ScalableWorkload.parse(WIDGETS, raw_workload({"replicas": 1, "selector": selector}, {}))
    assert widget.selector.split(",") == ["app=web", *(expression["key"] for expression in expressions)]


@pytest.mark.parametrize(
    ("declared", "status", "remaining"),
    [
        ([], {"members": 2}, 0),
        ([], {"members": 1, "replicas": 2}, 1),
        ([], {"members": 2, "readyReplicas": 1}, 1),
        (["readyReplicas"], {"members": 2}, 2),
        (["availableReplicas"], {"members": 2, "availableReplicas": 2}, 0),
    ],
)
def test_a_custom_kinds_counts_are_where_its_crd_says(declared, status, remaining):
    scale = {"specReplicasPath": ".spec.pool.size", "statusReplicasPath": ".status.members"}
    schema = {"openAPIV3Schema": {"properties": {"status": {"properties": {name: {} for name in declared}}}}}
    versions = [{"name": "v1beta1"}, {"name": "v1", "schema": schema, "subresources": {"scale": scale}}]
    paths = parse_scale_paths({"spec": {"versions": versions}}, "v1")
    resource = CustomWorkloadResource("example.com/v1", "Widget", "widgets", paths=paths)
    small, large = (
        ScalableWorkload.parse(resource, raw_workload({"pool": {"size": size}, "selector": None}, status))
        for size in (2, 3)
    )
    assert (small.replicas, small.pods.count_remaining(2)) == (2, remaining)
    assert small.spec_hash == large.spec_hash
