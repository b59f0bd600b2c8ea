"""What every provider must do. Subclass `ProviderContract` with a fixture `cloud` that returns a `CloudFixture`.

A back end that can make a Node differ from its catalog entry also implements `SurprisingCloud`, for `SurpriseContract`.
"""

import asyncio
import uuid
from abc import ABC, abstractmethod
from dataclasses import replace

import pytest

from e2e.harness.waiting import TIMEOUT, eventually
from nodepack import Choice, Taint
from nodepack.requirements import INSTANCE_TYPE
from servicescale.api.nodeclaim import NodeClaim
from servicescale.api.nodeclass import NodeClassStatus
from servicescale.api.nodetemplate import UNREGISTERED
from servicescale.catalog.published import decode_catalog, encode_catalog
from servicescale.cluster.state.node import parse_quantities
from servicescale.nodes.providers.interface import Launch, OutOfStockError


class CloudFixture(ABC):
    """A provider's back end under the test's control. It offers at least two choices, with room for three machines."""

    @abstractmethod
    def run(self, coroutine):
        """Run a coroutine on the provider's event loop, and return its result."""

    @abstractmethod
    def provider(self):
        """Return a new provider, with nothing in memory, as after a restart."""

    @abstractmethod
    def node_class(self):
        """Return the NodeClass as it is now. Its status is filled in here."""

    @abstractmethod
    def add_foreign_instance(self):
        """Start a machine that this class did not launch, and return a function that says whether it still runs."""

    @abstractmethod
    def run_out_of(self, choices):
        """Make these choices fail."""

    @abstractmethod
    def publish_image(self):
        """Make new machines get another image."""

    @abstractmethod
    def interrupt(self, instance, claim):
        """Have a notice sent for an instance."""


class SurprisingCloud(CloudFixture):
    """Each switch applies to the machines that are launched after it."""

    @abstractmethod
    def add_taint(self, taint):
        """Make Nodes join with a taint that their launch did not ask for."""

    @abstractmethod
    def reserve_cpu(self, millicores):
        """Make Nodes join with less allocatable CPU than the catalog says."""

    @abstractmethod
    def drop_label(self, key):
        """Make Nodes join without a label."""

    @abstractmethod
    def read_node(self, instance):
        """Return the Node with which an instance joins."""


def resolve_class(cloud, provider):
    node_class = cloud.node_class()
    found = cloud.run(provider.resolve(node_class))
    status = NodeClassStatus(
        images=found.images or None, found=found.found, catalog=encode_catalog(found.instance_types)
    )
    return replace(node_class, status=status)


def build_launch(cloud, provider):
    """Return a launch for a new claim, with two choices."""
    node_class, token = resolve_class(cloud, provider), str(uuid.uuid4())
    types = {offered.name: offered for offered in decode_catalog(node_class.status.catalog)}
    choices = [Choice(t.name, *o[:3]) for t in types.values() for o in t.offerings if o.available]
    choices = [choice for choice in choices if choice.capacity_type == choices[0].capacity_type]
    metadata = {"name": f"contract-{token[:8]}", "uid": token, "labels": {"karpenter.sh/nodepool": "contract"}}
    claim = NodeClaim.parse({"metadata": metadata, "spec": {"nodeClassRef": {"name": node_class.metadata.name}}})
    taints = (Taint(UNREGISTERED, "", "NoExecute"),)
    return Launch(node_class, claim, sorted(choices, key=lambda c: c.price)[:2], types, metadata["labels"], taints)


def expect_launched(cloud, provider, launch):
    return eventually(lambda: cloud.run(provider.launch(launch)))


def list_tokens(cloud, provider, launch):
    return {instance.provider_id: instance.token for instance in cloud.run(provider.instances(launch.node_class))}


def expect_terminated(cloud, provider, launch, provider_id):
    eventually(lambda: cloud.run(provider.terminate(launch.node_class, launch.token, provider_id)))


def get_offering(item):
    """Return the offering of a choice, an instance or a pattern."""
    return item.instance_type, item.zone, item.capacity_type


class ProviderContract:
    def test_it_offers_types_that_pods_can_be_planned_on(self, cloud):
        types = decode_catalog(resolve_class(cloud, cloud.provider()).status.catalog)
        assert types and len({instance_type.name for instance_type in types}) == len(types)
        for instance_type in types:
            assert all(instance_type.allocatable[name] > 0 for name in ("cpu", "memory", "pods"))
            assert all(instance_type.usage(name) >= amount for name, amount in instance_type.allocatable.items())
            assert all(offering.zone and offering.price >= 0 for offering in instance_type.offerings)

    def test_one_token_is_one_instance_even_after_a_restart(self, cloud):
        provider = cloud.provider()
        launch, other = build_launch(cloud, provider), build_launch(cloud, provider)
        instance = expect_launched(cloud, provider, launch)
        assert instance.token == launch.token and get_offering(instance) in map(get_offering, launch.choices)
        for choices in (launch.choices, launch.choices[::-1], []):
            again = expect_launched(cloud, cloud.provider(), replace(launch, choices=choices))
            assert (again.provider_id, get_offering(again)) == (instance.provider_id, get_offering(instance))
        second = expect_launched(cloud, provider, other)
        wanted = {instance.provider_id: launch.token, second.provider_id: other.token}
        assert len(wanted) == 2
        eventually(lambda: list_tokens(cloud, cloud.provider(), launch) == wanted)

    @pytest.mark.parametrize("is_recorded", [True, False], ids=["by its id", "by its token alone"])
    def test_termination_ends_that_instance_and_no_other(self, cloud, is_recorded):
        provider, is_foreign_running = cloud.provider(), cloud.add_foreign_instance()
        launch, other = build_launch(cloud, provider), build_launch(cloud, provider)
        instance, kept = expect_launched(cloud, provider, launch), expect_launched(cloud, provider, other)
        assert not cloud.run(provider.is_gone(launch.node_class, instance.provider_id))
        for _ in range(2):
            expect_terminated(cloud, cloud.provider(), launch, instance.provider_id if is_recorded else None)
        eventually(lambda: list_tokens(cloud, provider, launch) == {kept.provider_id: other.token})
        eventually(lambda: cloud.run(provider.is_gone(launch.node_class, instance.provider_id)))
        assert is_foreign_running()

    def test_terminating_what_was_never_launched_does_nothing(self, cloud):
        provider, is_foreign_running = cloud.provider(), cloud.add_foreign_instance()
        launch = build_launch(cloud, provider)
        expect_terminated(cloud, provider, launch, None)
        assert is_foreign_running() and not list_tokens(cloud, provider, launch)

    def test_the_next_choice_is_taken_and_the_shortage_named(self, cloud):
        provider = cloud.provider()
        launch = build_launch(cloud, provider)
        first, second = launch.choices
        cloud.run_out_of([first])
        instance = expect_launched(cloud, provider, replace(launch, node_class=resolve_class(cloud, provider)))
        assert get_offering(instance) == get_offering(second)
        assert any(shortage.matches(*get_offering(first)) for shortage in instance.out_of_stock)
        assert not any(shortage.matches(*get_offering(second)) for shortage in instance.out_of_stock)

    def test_with_nothing_in_stock_nothing_is_launched(self, cloud):
        provider = cloud.provider()
        launch = build_launch(cloud, provider)
        cloud.run_out_of(launch.choices)
        launch = replace(launch, node_class=resolve_class(cloud, provider))
        with pytest.raises(OutOfStockError) as raised:
            expect_launched(cloud, provider, launch)
        assert all(
            any(shortage.matches(*get_offering(choice)) for shortage in raised.value.offerings)
            for choice in launch.choices
        )
        with pytest.raises(OutOfStockError):
            expect_launched(cloud, provider, replace(launch, choices=[]))
        assert not list_tokens(cloud, provider, launch)

    def test_a_new_image_is_drift(self, cloud):
        provider = cloud.provider()
        launch = build_launch(cloud, provider)
        instance = expect_launched(cloud, provider, launch)
        labels = {**launch.labels, **instance.labels, "node.kubernetes.io/instance-type": instance.instance_type}
        status = {"provider_id": instance.provider_id, "image_id": instance.image, "details": dict(instance.details)}
        claim = launch.claim
        claim = replace(claim, metadata=replace(claim.metadata, labels=labels), status=replace(claim.status, **status))
        assert provider.drift(resolve_class(cloud, provider), claim) is None
        cloud.publish_image()
        eventually(lambda: (fresh := cloud.provider()).drift(resolve_class(cloud, fresh), claim))

    def test_a_notice_is_delivered_until_it_is_acted_on(self, cloud):
        provider = cloud.provider()
        launch = build_launch(cloud, provider)
        instance = expect_launched(cloud, provider, launch)
        cloud.interrupt(instance, launch.claim)

        async def first_notice(listener, node_class):
            notices = listener.notices(node_class)
            try:
                return await asyncio.wait_for(anext(notices), TIMEOUT)
            finally:
                await notices.aclose()

        for listener in (provider, cloud.provider()):
            notice = cloud.run(first_notice(listener, resolve_class(cloud, listener)))
            assert notice.provider_id == instance.provider_id and notice.message


def describe_node(cloud, launch, instance):
    """Return what a plan relies on: the Node's taints, its label keys, and the CPU that it lacks."""
    node = cloud.read_node(instance)
    planned_cpu = launch.instance_types[instance.instance_type].allocatable["cpu"]
    return {
        "taints": {Taint(raw["key"], raw.get("value", ""), raw["effect"]) for raw in node["spec"]["taints"]},
        "labels": set(node["metadata"]["labels"]),
        "lacking cpu": planned_cpu - parse_quantities(node["status"]["allocatable"])["cpu"],
    }


class SurpriseContract:
    """The controllers compare each Node with its plan, so a provider must neither hide a difference nor fail on it."""

    @pytest.mark.parametrize("surprise", ["extra taint", "less allocatable", "missing label"])
    def test_a_surprise_shows_on_the_next_node_and_nowhere_else(self, cloud, surprise):
        provider = cloud.provider()
        earlier_launch = build_launch(cloud, provider)
        earlier = expect_launched(cloud, provider, earlier_launch)
        usual = describe_node(cloud, earlier_launch, earlier)
        assert usual["taints"] == set(earlier_launch.taints) and usual["lacking cpu"] == 0
        assert {INSTANCE_TYPE, *earlier_launch.labels} <= usual["labels"]

        if surprise == "extra taint":
            cloud.add_taint(Taint("surprise"))
            difference = {"taints": usual["taints"] | {Taint("surprise")}}
        elif surprise == "less allocatable":
            cloud.reserve_cpu(500)
            difference = {"lacking cpu": 500}
        else:
            cloud.drop_label(INSTANCE_TYPE)
            difference = {"labels": usual["labels"] - {INSTANCE_TYPE}}
        launch = build_launch(cloud, provider)
        instance = expect_launched(cloud, provider, launch)

        assert describe_node(cloud, launch, instance) == usual | difference
        assert describe_node(cloud, earlier_launch, earlier) == usual
        assert launch.instance_types == earlier_launch.instance_types
        assert get_offering(instance) == get_offering(earlier)
        expect_terminated(cloud, provider, launch, instance.provider_id)
        eventually(lambda: list_tokens(cloud, provider, launch) == {earlier.provider_id: earlier_launch.token})
