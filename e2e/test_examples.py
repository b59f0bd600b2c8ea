"""Every manifest in examples/ and in the manual is accepted by the API server, and the services among them come up."""

import re
import shlex

import pytest
import yaml

from e2e.harness.chart import ROOT
from servicescale.api.model import API_VERSION, GROUP
from servicescale.runtime.resources import FAILOVERS, SERVICE_DEPLOYMENTS

EXAMPLES = ROOT / "examples"
# The chart's own tests render the values files.
MANIFESTS = sorted(path for path in EXAMPLES.rglob("*.yaml") if not path.name.endswith(".values.yaml"))


@pytest.mark.parametrize("path", MANIFESTS, ids=lambda path: str(path.relative_to(EXAMPLES)))
def test_the_api_server_accepts(path, bare_ns):
    documents = list(filter(None, yaml.safe_load_all(path.read_text())))
    for document in documents:
        document["metadata"].pop("namespace", None)
        # `pack` reads a Karpenter pool as it is. It moves into a cluster of ours with these two changes.
        if (document["apiVersion"], document["kind"]) == ("karpenter.sh/v1", "NodePool"):
            document["apiVersion"] = API_VERSION
            document["spec"]["template"]["spec"]["nodeClassRef"] |= {"group": GROUP, "kind": "NodeClass"}
    # A dry run: a NodePool or a Failover would act on every other test's pods.
    applied = bare_ns.cluster.kubectl(
        *("-n", bare_ns.namespace, "apply", "--server-side", "--dry-run=server", "--validate=strict", "-f", "-"),
        stdin=yaml.safe_dump_all(documents),
    )
    assert len(applied.stdout.splitlines()) == len(documents)


def test_the_api_server_accepts_the_manifests_of_the_manual(bare_ns):
    text = "".join(page.read_text() for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")])
    # A block with no apiVersion, or with `{...}`, is an excerpt.
    blocks = [block for block in re.findall(r"```yaml\n(apiVersion: .*?)```", text, re.DOTALL) if "{...}" not in block]
    applied = bare_ns.cluster.kubectl(
        *("-n", bare_ns.namespace, "apply", "--server-side", "--dry-run=server", "--validate=strict", "-f", "-"),
        stdin="---\n".join(blocks),
    )
    assert len(applied.stdout.splitlines()) == len(blocks) > 0


def test_the_services_come_up_and_fail_over(ns):
    ns.kubectl("apply", "-f", EXAMPLES / "service-scale.yaml", "-f", EXAMPLES / "service-deployment.yaml")
    ns.wait_status(SERVICE_DEPLOYMENTS, "checkout", workflowStatus="Success", availableReplicas=3)
    ns.settle("catalog", 4)
    failover = ns.failover(**yaml.safe_load((EXAMPLES / "failover.yaml").read_text())["spec"])
    ns.wait_status(FAILOVERS, failover, phase="Standby")
    ns.engage(failover, shedding="All")
    ns.wait_replicas(checkout=6, catalog=1)


def test_the_orchestrator_of_the_manual_caps_a_service_and_lets_go(ns):
    ns.kubectl("apply", "-f", EXAMPLES / "service-scale.yaml", "-f", EXAMPLES / "orchestrator-rbac.yaml")
    ns.settle("catalog", 4)
    lines = (ROOT / "docs" / "orchestrators.md").read_text().splitlines()
    cap, withdraw = (shlex.split(line)[1:] for line in lines if line.startswith("kubectl patch"))
    nightly = ("--as", f"system:serviceaccount:{ns.namespace}:nightly")
    ns.kubectl(*nightly, *cap)
    ns.settle("catalog", 1, decidedBy="nightly")
    ns.kubectl(*nightly, *withdraw)
    ns.settle("catalog", 4)
