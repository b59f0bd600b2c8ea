"""The node controllers on a moto server, with a stand-in for nodeadm."""

import pytest

from e2e.harness import aws, manifests
from e2e.harness.aws_account import SPOT_WARNING, AwsAccount
from e2e.harness.nodes import CAPACITY_TYPE, INSTANCE_TYPE, label
from e2e.harness.waiting import eventually
from servicescale.api.keys import Key
from servicescale.api.model import API_VERSION
from servicescale.api.nodeclass import NodeClass
from servicescale.catalog.published import decode_catalog
from servicescale.cluster.state.node import format_quantities
from servicescale.nodes.providers.ec2 import ownership
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import NODE_CLAIMS, NODE_CLASSES, NODES

pytestmark = [pytest.mark.kubelet, pytest.mark.processes]
TYPES = ("c5.xlarge", "m5.large")


@pytest.fixture(scope="module", autouse=True)
def aws_proxy(no_real_aws):
    """It is in the environment before the controllers start."""
    with aws.serve() as aws_proxy:
        yield aws_proxy


@pytest.fixture
def account(aws_proxy):
    account = AwsAccount(aws_proxy)
    yield account
    account.close()


def boot(account, node_env, booted):
    """Register a Node for each new instance, with what its user data says."""
    for raw in account.instances():
        if raw["InstanceId"] in booted:
            continue
        booted.add(raw["InstanceId"])
        stored = NodeClass.parse(node_env.cluster.get(NODE_CLASSES, Key("", node_env.name())))
        kind = next(each for each in decode_catalog(stored.status.catalog) if each.name == raw["InstanceType"])
        kubelet = account.node_config(raw)["kubelet"]
        labels = dict(pair.split("=") for pair in kubelet["flags"][0].removeprefix("--node-labels=").split(","))
        provider_id = f"aws:///{raw['Placement']['AvailabilityZone']}/{raw['InstanceId']}"
        node = {
            "metadata": {"name": raw["InstanceId"], "labels": labels | {"kubernetes.io/hostname": raw["InstanceId"]}},
            "spec": {"providerID": provider_id, "taints": kubelet["config"]["registerWithTaints"]},
            "status": {
                "capacity": format_quantities(kind.capacity),
                "allocatable": format_quantities(kind.allocatable),
            },
        }
        node_env.cluster.create(NODES, node)


def test_instances_are_launched_interrupted_replaced_and_consolidated(account, node_env):
    foreign_id = account.run_foreign_instance({ownership.CLUSTER: "another", ownership.TOKEN: "its own"})
    booted, old, new = {foreign_id}, account.image("old", "2026-01-01"), account.image("new", "2026-02-01")

    def use(image):
        node_env.class_with({"ec2": account.settings | {"amiSelectorTerms": [{"id": image}]}})

    def settled(pods, nodes, holds=lambda claim: True):
        def check():
            boot(account, node_env, booted)
            claims = node_env.claims()
            assert [pod["status"]["phase"] for pod in node_env.ns.pods("web")] == ["Running"] * pods
            assert len(claims) == len(node_env.nodes()) == len(account.instances()) - 1 == nodes
            assert all("deletionTimestamp" not in each["metadata"] and holds(each) for each in claims)
            return claims or True

        return eventually(check)

    use(old)
    node_env.pool(capacity=("spot", "on-demand"), types=TYPES)
    node_env.deployment("web", 1, cpu="3")
    (spot,) = settled(1, 1)
    assert (label(spot, INSTANCE_TYPE), label(spot, CAPACITY_TYPE)) == ("c5.xlarge", "spot")
    assert spot["status"]["pricePerHour"] == pytest.approx(0.17 * aws.SPOT_SHARE)

    account.run_out_of([("c5.xlarge", zone, "spot") for zone in aws.ZONES])
    account.send(SPOT_WARNING, {"instance-id": spot["status"]["nodeName"]})
    settled(1, 1, lambda claim: label(claim, CAPACITY_TYPE) == "on-demand")
    assert not account.queued()

    use(new)
    settled(1, 1, lambda claim: claim["status"].get("imageID") == new)

    node_env.deployment("web", 1, cpu="500m")
    node_env.pool(types=TYPES, disruption={"consolidateAfter": "0s"})
    (last,) = settled(1, 1, lambda claim: label(claim, INSTANCE_TYPE) == "m5.large")

    node_env.deployment("web", 0, cpu="500m")
    node_env.cluster.delete(NODE_CLAIMS, Key.of(last))
    settled(0, 0)
    assert [each["InstanceId"] for each in account.instances()] == [foreign_id]
    assert len(account.instances("terminated")) == 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"subnetSelectorTerms": [{}]}, "a term needs an id, a name or tags"),
        ({"subnetSelectorTerms": [{"tags": {}}]}, "at least 1 properties"),
        ({"amiSelectorTerms": [{"owner": "amazon"}]}, "a term has either an alias"),
        ({"amiSelectorTerms": [{"alias": "al2023@latest"}, {"id": "ami-1"}]}, "an alias must be the only term"),
        ({"amiSelectorTerms": [{"alias": "al2023@latest"}], "amiFamily": "Bottlerocket"}, "cannot boot an al2023"),
        ({"capacityReservationSelectorTerms": [{"ownerID": "123456789012"}]}, "a term needs an id, tags or"),
        ({"instanceProfile": "nodes"}, "exactly one of role and instanceProfile"),
        ({"tags": {ownership.CLUSTER: "another"}}, "are reserved"),
        ({"clusterName": "prod-*"}, "clusterName holds only"),
        ({"kubelet": {"kubeReserved": {"memory": "lots"}}}, "kubeReserved.memory"),
    ],
)
def test_a_class_that_makes_no_sense_is_refused(cluster, change, message):
    terms = [{"id": "any"}]
    settings = {"clusterName": "prod", "role": "nodes", "amiSelectorTerms": terms}
    settings |= {"subnetSelectorTerms": terms, "securityGroupSelectorTerms": terms}
    with pytest.raises(ApiError, match=message):
        cluster.create(
            NODE_CLASSES, manifests.manifest(API_VERSION, "NodeClass", "refused", {"ec2": settings | change})
        )
