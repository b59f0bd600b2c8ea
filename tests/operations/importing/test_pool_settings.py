"""What other objects in the input add to an imported NodePool."""

import pytest

from servicescale.api.errors import InputError
from tests.cli.commands.test_importing import POOL, convert

TEMPLATE = """\
apiVersion: v1
kind: PodTemplate
metadata: {name: chunk}
template:
  spec:
    tolerations: [{key: team, operator: Exists}]
    containers: [{name: app, resources: {requests: {cpu: 500m, memory: 1Gi}}}]
"""


def convert_with(*documents):
    [pool], warnings = convert("\n---\n".join((POOL, *documents)))
    return pool["spec"], warnings


def deployment(container, replicas=1):
    template = f"{{spec: {{tolerations: [{{operator: Exists}}], containers: [{container}]}}}}"
    header = "apiVersion: apps/v1, kind: Deployment, metadata: {name: app}"
    return f"{{{header}, spec: {{replicas: {replicas}, template: {template}}}}}"


def buffer(spec):
    return (
        f"{{apiVersion: autoscaling.x-k8s.io/v1beta1, kind: CapacityBuffer, metadata: {{name: b}}, spec: {{{spec}}}}}"
    )


@pytest.mark.parametrize(("gate", "repair"), [("true", {}), ("false", None)])
def test_karpenters_feature_gate_turns_repair_on(gate, repair):
    variable = f"{{name: FEATURE_GATES, value: 'SpotToSpotConsolidation=true,NodeRepair={gate}'}}"
    spec, _ = convert_with(deployment(f"{{image: karpenter/controller, env: [{variable}]}}"))
    assert spec.get("repair") == repair


@pytest.mark.parametrize(
    ("flags", "cutoff", "skips_local_storage"),
    [
        ("", -10, True),
        ("--expendable-pods-priority-cutoff=0, --skip-nodes-with-local-storage=false", 0, False),
        ("--skip-nodes-with-local-storage, --expendable-pods-priority-cutoff, '-5'", -5, True),
    ],
)
def test_cluster_autoscalers_flags_carry_over(flags, cutoff, skips_local_storage):
    spec, _ = convert_with(deployment(f"{{image: autoscaling/cluster-autoscaler, command: [{flags}]}}"))
    assert spec["expendablePodsPriorityCutoff"] == cutoff
    assert spec["disruption"]["skipNodesWithLocalStorage"] == skips_local_storage


@pytest.mark.parametrize(
    ("count", "replicas"), [("replicas: 3", 3), ("limits: {cpu: 2}", 4), ("replicas: 9, limits: {memory: 2Gi}", 2)]
)
def test_a_capacity_buffer_becomes_spare_capacity(count, replicas):
    spec, _ = convert_with(TEMPLATE, buffer(f"podTemplateRef: {{name: chunk}}, {count}"))
    assert spec["spareCapacity"] == [{"replicas": replicas, "requests": {"cpu": "500m", "memory": "1Gi"}}]


def test_a_percentage_of_a_workload_becomes_a_count():
    workload = deployment("{name: app, resources: {requests: {cpu: 1}}}", replicas=11)
    spec, warnings = convert_with(workload, buffer("scalableRef: {kind: Deployment, name: app}, percentage: 20"))
    assert spec["spareCapacity"] == [{"replicas": 3, "requests": {"cpu": "1"}}]
    assert warnings[0].endswith("spec.percentage: becomes a fixed count of 3")


@pytest.mark.parametrize(
    ("documents", "problem"),
    [
        ([buffer("podTemplateRef: {name: chunk}, replicas: 1")], "PodTemplate chunk is not in the input"),
        ([TEMPLATE, buffer("podTemplateRef: {name: chunk}")], "spec.replicas: is required"),
        ([TEMPLATE, buffer("podTemplateRef: {name: chunk}, replicas: 10001")], "more than the limit of 10000"),
        (
            [TEMPLATE.replace("500m", "lots"), buffer("podTemplateRef: {name: chunk}")],
            "PodTemplate chunk: template.spec",
        ),
        ([TEMPLATE.replace("team", "other"), buffer("podTemplateRef: {name: chunk}, replicas: 1")], "suits its pod"),
        ([deployment("{image: cluster-autoscaler, args: [--expendable-pods-priority-cutoff=low]}")], "not 'low'"),
    ],
)
def test_bad_input_is_named(documents, problem):
    with pytest.raises(InputError, match=problem):
        convert_with(*documents)
