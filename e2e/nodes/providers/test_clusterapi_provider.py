"""The Cluster API provider, against the real API server and a stand-in for Cluster API's controllers."""

from dataclasses import replace

import pytest

from e2e.faultproxy import FaultProxy
from e2e.harness import cluster_api
from e2e.harness import provider_contract as contract
from e2e.harness.cluster_api import CLUSTERS, GROUPS, HINT, MACHINES, MARK, MAX, MIN, FakeClusterApi
from e2e.harness.nodes import POOL
from e2e.harness.provider_contract import build_launch, expect_launched, expect_terminated
from e2e.harness.waiting import eventually
from servicescale.api.keys import Key
from servicescale.api.nodeclaim import NodeClaim
from servicescale.nodes.providers.interface import ProviderError, RefusedError
from servicescale.runtime.resources import NODE_CLAIMS, NODE_POOLS


@pytest.fixture(scope="module", autouse=True)
def _kinds(sandbox, cluster):
    cluster_api.install(cluster)


@pytest.fixture
def cloud(cluster, bare_ns):
    capi = FakeClusterApi(cluster, bare_ns.namespace)
    capi.group("small", cpu=4)
    capi.group("large", cpu=16)
    yield capi
    capi.close()


@pytest.fixture
def proxy(sandbox, tmp_path):
    """To the provider, this is a management cluster at another address."""
    with FaultProxy(sandbox.kubeconfig, tmp_path) as proxy:
        yield proxy


class TestClusterApiProvider(contract.ProviderContract):
    pass


def machines(cloud, count):
    """Launch so many, and return each launch with its instance, in the order in which a MachineSet would pick them."""
    provider = cloud.provider()
    launches = [build_launch(cloud, provider) for _ in range(count)]
    return sorted(((each, expect_launched(cloud, provider, each)) for each in launches), key=lambda pair: name(pair[1]))


def name(instance):
    return instance.details["machine"]


def terminate(cloud, provider, launch, instance=None):
    return cloud.run(provider.terminate(launch.node_class, launch.token, instance and instance.provider_id))


def test_groups_opt_in_and_a_bad_one_says_why(cloud):
    cloud.group("private", max_size=None)
    cloud.group("hinted", cpu=4, annotations={f"{HINT}cpu": "8", "servicescale.io/price-per-hour": "0.01"})
    cloud.group("sizeless", cpu=None)
    cloud.group("misspelt", annotations={MAX: "ten"})
    cloud.group("full", replicas=1, max_size=1)
    resolved = cloud.run(cloud.provider().resolve(cloud.node_class()))
    types = {each.name: each for each in sorted(resolved.instance_types, key=lambda each: each.offerings[0].price)}
    assert list(types) == ["hinted", "full", "small", "large"]
    assert types["hinted"].allocatable == {"cpu": 8000, "memory": 16 * 2**30, "pods": 110}
    assert [key for key, each in types.items() if not each.offerings[0].available] == ["full"]
    problems = {each["name"]: each["problem"] for each in resolved.found["groups"] if "problem" in each}
    assert problems.keys() == {"sizeless", "misspelt"}
    assert f"{HINT}cpu" in problems["sizeless"] and MAX in problems["misspelt"]
    cloud.settings["selector"] = {"matchLabels": {"team": "none"}}
    with pytest.raises(RefusedError, match="no MachineDeployment"):
        cloud.run(cloud.provider().resolve(cloud.node_class()))


def test_a_resize_whose_reply_is_lost_is_not_repeated(cloud, proxy):
    launch = build_launch(cloud, cloud.provider())
    proxy.lose_reply("machinedeployments", verb="patch", times=1)
    with pytest.raises(ProviderError):
        cloud.run(cloud.provider(proxy.kubeconfig).launch(launch))
    instance = expect_launched(cloud, cloud.provider(proxy.kubeconfig), launch)
    assert cloud.replicas() == {"small": 1, "large": 0} and cloud.names() == [name(instance)]
    cloud.finalizes = False
    proxy.lose_reply("machinedeployments", verb="patch", times=1)
    cloud.patch(GROUPS, "small", {"spec": {"replicas": 2}})
    eventually(lambda: len(cloud.names()) == 2)
    with pytest.raises(ProviderError):
        terminate(cloud, cloud.provider(proxy.kubeconfig), launch, instance)
    eventually(lambda: cloud.scaled_away)
    assert not terminate(cloud, cloud.provider(), launch, instance)
    cloud.finalizes = True
    expect_terminated(cloud, cloud.provider(), launch, instance.provider_id)
    assert cloud.replicas()["small"] == 1 and cloud.scaled_away == [name(instance)]


def test_a_crash_between_the_mark_and_the_resize_removes_no_other_machine(cloud, proxy):
    (_, kept), (first, crashed), (second, waiting) = machines(cloud, 3)
    proxy.fail("machinedeployments", 500, verb="patch")
    with pytest.raises(ProviderError):
        terminate(cloud, cloud.provider(proxy.kubeconfig), first, crashed)
    assert MARK in cloud.cluster.get(MACHINES, cloud.key(name(crashed)))["metadata"]["annotations"]
    provider = cloud.provider()
    with pytest.raises(ProviderError, match=f"Machine {name(crashed)} is marked"):
        terminate(cloud, provider, second, waiting)
    assert cloud.replicas()["small"] == 3
    expect_terminated(cloud, provider, first, crashed.provider_id)
    assert cloud.scaled_away == [name(crashed)]
    expect_terminated(cloud, provider, second, waiting.provider_id)
    assert cloud.names() == [name(kept)] and cloud.replicas()["small"] == 1


@pytest.mark.parametrize("is_delivered", [False, True], ids=["before its Machine", "after it"])
def test_an_order_can_be_cancelled(cloud, is_delivered):
    ((_, kept),) = machines(cloud, 1)
    cloud.creates, provider = is_delivered, cloud.provider()
    launch = build_launch(cloud, provider)
    assert cloud.run(provider.launch(launch)) is None
    eventually(lambda: len(cloud.names()) == 1 + is_delivered)
    expect_terminated(cloud, cloud.provider(), launch, None)
    eventually(lambda: cloud.names() == [name(kept)])
    assert cloud.replicas()["small"] == 1


def test_the_machine_that_replaces_ours_gets_a_claim_and_is_not_removed(cloud):
    cluster, provider, pool = cloud.cluster, cloud.provider(), cloud.namespace
    spec = {"nodeClassRef": {"name": pool}}
    cluster.apply(NODE_POOLS, {"metadata": {"name": pool}, "spec": {"template": {"spec": spec}}})
    stored = cluster.apply(NODE_CLAIMS, {"metadata": {"name": pool, "labels": {POOL: pool}}, "spec": spec})
    ours = {"labelSelector": f"{POOL}={pool}"}
    try:
        launch = replace(build_launch(cloud, provider), claim=NodeClaim.parse(stored))
        instance = expect_launched(cloud, provider, launch)
        cluster.delete(MACHINES, cloud.key(name(instance)))
        (new,) = eventually(lambda: [each for each in cloud.names() if each != name(instance)])
        cloud.patch(MACHINES, new, {"status": {"nodeRef": {"name": new}}})
        assert not any(terminate(cloud, cloud.provider(), launch, instance) for _ in range(2))
        _, successor = cluster.list_all(NODE_CLAIMS, params=ours)
        assert name(expect_launched(cloud, provider, replace(launch, claim=NodeClaim.parse(successor)))) == new
        expect_terminated(cloud, provider, launch, instance.provider_id)
        assert cloud.names() == [new] and cloud.replicas()["small"] == 1
    finally:
        cluster.delete(NODE_POOLS, Key("", pool))
        for each in cluster.list_all(NODE_CLAIMS, params=ours):
            cluster.delete(NODE_CLAIMS, Key.of(each))


def test_an_adoption_keeps_the_count_and_the_minimum_and_can_be_cancelled(cloud):
    cloud.group("old", replicas=2, min_size=1)
    provider = cloud.provider()
    (unclaimed,) = cloud.run(provider.list_unclaimed(cloud.node_class()))
    assert (unclaimed.instance_type, len(unclaimed.provider_ids), unclaimed.max_adoptions) == ("old", 2, 1)

    def build_adoption(provider_id):
        launch = build_launch(cloud, provider)
        metadata = replace(launch.claim.metadata, annotations={"servicescale.io/adopts": provider_id})
        return replace(launch, claim=replace(launch.claim, metadata=metadata))

    first, second = map(build_adoption, unclaimed.provider_ids)
    assert expect_launched(cloud, provider, first).provider_id == unclaimed.provider_ids[0]
    assert cloud.run(provider.launch(second)) is None
    assert not cloud.run(provider.list_unclaimed(first.node_class))
    assert not cloud.run(provider.instances(first.node_class)), "garbage collection would remove it undrained"

    expect_terminated(cloud, provider, first, None)
    assert cloud.run(provider.list_unclaimed(first.node_class)) == [unclaimed]
    assert cloud.replicas()["old"] == 2 and not cloud.scaled_away


def test_a_count_that_the_topology_would_revert_is_named_and_not_raised(cloud):
    cloud.patch(GROUPS, "small", {"metadata": {"labels": {"topology.cluster.x-k8s.io/deployment-name": "md-0"}}})
    workers = {"machineDeployments": [{"name": "md-0", "replicas": 0}]}
    cloud.patch(CLUSTERS, "main", {"spec": {"topology": {"workers": workers}}})
    cloud.patch(GROUPS, "large", {"spec": {"paused": True}})
    resolved = cloud.run(cloud.provider().resolve(cloud.node_class()))
    assert [kind.name for kind in resolved.instance_types if kind.offerings[0].available] == ["large"]
    (usable,) = resolved.conditions
    assert not usable.status and "small: Cluster API would revert its count; remove replicas" in usable.message


def test_at_its_minimum_size_a_group_replaces_the_machine(cloud):
    ((launch, instance),) = machines(cloud, 1)
    cloud.patch(GROUPS, "small", {"metadata": {"annotations": {MIN: "1"}}})
    expect_terminated(cloud, cloud.provider(), launch, instance.provider_id)
    assert cloud.replicas()["small"] == 1 and eventually(cloud.names) != [name(instance)]


def test_nothing_is_gone_or_removed_while_the_cluster_is_paused_or_elsewhere(cloud, tmp_path):
    ((launch, instance),) = machines(cloud, 1)
    cloud.patch(CLUSTERS, "main", {"spec": {"paused": True}})
    spec = launch.node_class.spec
    moved = replace(launch.node_class, spec=replace(spec, cluster_api=replace(spec.cluster_api, namespace="default")))
    for provider, node_class, reason in [
        (cloud.provider(), launch.node_class, "ClusterPaused"),
        (cloud.provider(), moved, "ClusterNotFound"),
        (cloud.provider(tmp_path / "missing"), launch.node_class, "BadKubeconfig"),
    ]:
        for call in (
            provider.is_gone(node_class, instance.provider_id),
            provider.terminate(node_class, launch.token, instance.provider_id),
        ):
            with pytest.raises(ProviderError) as raised:
                cloud.run(call)
            assert raised.value.reason == reason
    assert cloud.replicas()["small"] == 1
