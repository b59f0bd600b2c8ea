from copy import deepcopy

import pytest
import yaml
from typer.testing import CliRunner

from servicescale.api.errors import InputError
from servicescale.cli.main import app

POOL = """\
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: general
  resourceVersion: "7"
  annotations: {owner: platform, karpenter.sh/nodepool-hash: "1"}
spec:
  weight: 10
  limits: {cpu: 100, memory: 1Ti}
  disruption:
    consolidationPolicy: WhenEmpty
    consolidateAfter: 5m
    budgets: [{nodes: "0", schedule: "0 9 * * mon-fri", duration: 8h, reasons: [Drifted]}]
  template:
    metadata: {labels: {team: shop}}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      expireAfter: Never
      taints: [{key: team, value: shop, effect: NoSchedule}]
      requirements: [{key: karpenter.k8s.aws/instance-family, operator: Exists, minValues: 5}]
status: {nodes: 3}
"""


def convert(text):
    result = CliRunner().invoke(app, ["import", "-f", "-"], input=text, catch_exceptions=False)
    return list(yaml.safe_load_all(result.stdout)), result.stderr.splitlines()


def test_a_pool_gets_our_version_and_class_and_moves_the_pods_that_karpenter_moves():
    expected = deepcopy(yaml.safe_load(POOL)["spec"])
    expected["template"]["spec"]["nodeClassRef"] = {"group": "servicescale.io", "kind": "NodeClass", "name": "default"}
    expected["disruption"] |= {"skipNodesWithLocalStorage": False, "skipNodesWithSystemPods": False}
    metadata = {"name": "general", "annotations": {"owner": "platform"}}
    assert convert(POOL + "---\n{apiVersion: apps/v1, kind: Deployment}") == (
        [{"apiVersion": "servicescale.io/v1alpha1", "kind": "NodePool", "metadata": metadata, "spec": expected}],
        ["Skipped: 1 Deployment.apps."],
    )


def test_an_older_pool_is_brought_up_to_date_and_what_is_lost_is_named():
    old = POOL.replace("expireAfter: Never", "kubelet: {maxPods: 20}").replace("WhenEmpty", "WhenUnderutilized")
    (pool,), warnings = convert(old.replace("consolidateAfter: 5m", "expireAfter: 24h").replace('"0"', "0"))
    assert warnings == ["warning: stdin:18: NodePool general: spec.template.spec.kubelet: does not carry over"]
    node, disruption = pool["spec"]["template"]["spec"], pool["spec"]["disruption"]
    assert "kubelet" not in node and node["expireAfter"] == "24h"
    assert (disruption["consolidationPolicy"], disruption["budgets"][0]["nodes"]) == ("WhenEmptyOrUnderutilized", "0")


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("Never", "30d", "stdin:18: .*expireAfter: '30d' is not valid"),
        ("Exists", "Equals", "stdin:20: .*operator"),
        ("1Ti", "lots", "stdin:9: .*limits.memory"),
        ("name: default", "x: y", "stdin:17: .*nodeClassRef.name: is required"),
        ("karpenter.sh/v1", "example.com/v1", "holds 1 NodePool.example.com; import converts NodePool.karpenter.sh"),
    ],
)
def test_a_bad_value_is_named_with_its_line(old, new, problem):
    with pytest.raises(InputError, match=problem):
        convert(POOL.replace(old, new))
