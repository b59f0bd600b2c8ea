"""The adoption group on the real API server, with the chart's own account."""

import pytest

from e2e.harness import manifests
from e2e.harness.waiting import eventually
from servicescale.runtime.resources import DEPLOYMENTS, HPAS, SERVICE_SCALES

TIER = "servicescale.io/tier"


@pytest.mark.processes
def test_a_labelled_workload_is_adopted_followed_and_released(ns, operator):
    ns.apply(manifests.deployment("web", 3, labels={TIER: "0"}))
    ns.apply(manifests.hpa("web", 3, 3, kind="Deployment"))
    operator["adoption"].start(f"--adopt-namespace-selector=kubernetes.io/metadata.name={ns.namespace}")
    eventually(lambda: ns.get(HPAS, "web")["spec"]["scaleTargetRef"]["kind"] == "ServiceScale")
    ns.settle("web", 3, decidedBy="autoscaler")

    ns.patch(DEPLOYMENTS, "web", {"metadata": {"labels": {TIER: "tier-4"}}})
    assert "has tier 4" in ns.wait_event("TierChanged")["message"]
    assert ns.get(SERVICE_SCALES, "web")["spec"]["tier"] == 4

    ns.cluster.cli("release", "web", "-n", ns.namespace)
    annotations = ns.get(DEPLOYMENTS, "web")["metadata"]["annotations"]
    ours = {name: value for name, value in annotations.items() if name.startswith("servicescale.io/")}
    assert ours == {"servicescale.io/auto-adopt": "false"}
    assert ns.get(HPAS, "web")["spec"]["scaleTargetRef"]["kind"] == "Deployment"
