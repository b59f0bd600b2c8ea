"""The first step of a claim's life: launching its instance."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nodepack import Choice, InstanceType, Taint
from servicescale.api.conditions import ConditionUpdate, Readiness, ReadinessState
from servicescale.api.nodeclaim import INITIALIZED, LAUNCHED, REGISTERED, NodeClaim
from servicescale.api.nodeclass import NodeClass
from servicescale.api.nodeclass.sandbox import OfferingPattern
from servicescale.api.nodetemplate import TERMINATION, UNREGISTERED
from servicescale.catalog.observed import apply_observations
from servicescale.catalog.published import list_available_types
from servicescale.catalog.types import build_offering_labels, build_type_labels_in_zone, compute_capacity
from servicescale.cluster.state.node import convert_taints, format_quantities
from servicescale.nodes.nodeclaim.choices import compute_fixed_labels, list_launch_choices
from servicescale.nodes.nodeclaim.pricing import build_price_details, find_price
from servicescale.nodes.nodeclaim.reasons import LifecycleReason
from servicescale.nodes.providers.interface import Instance, Launch, OutOfStockError
from servicescale.nodes.shared import shortages
from servicescale.nodes.shared.client import NodeClient
from servicescale.runtime import metrics
from servicescale.runtime.events import Event

# Keeps pods off the Node until registration has given it the claim's labels and taints.
_UNREGISTERED_TAINT = Taint(UNREGISTERED, "", "NoExecute")

_launches = metrics.meter.create_counter("servicescale.nodes.launches", "", "Instances launched, by pool.")


async def launch(client: NodeClient, claim: NodeClaim, node_class: NodeClass) -> Readiness | None:
    """Launch the instance and record it, or delete the claim if nothing is in stock. Return what is still awaited."""
    if TERMINATION not in node_class.metadata.finalizers:
        # An instance cannot be terminated without its class.
        await client.set_class_finalizers(node_class, [*node_class.metadata.finalizers, TERMINATION])
    available_types = list_available_types(node_class, claim.pool, client.clock.now(), soft=False)
    types = {instance_type.name: instance_type for instance_type in available_types}
    choices = list_launch_choices(claim, types)
    taints = (*convert_taints(claim.spec.taints), *convert_taints(claim.spec.startup_taints), _UNREGISTERED_TAINT)
    request = Launch(node_class, claim, choices, types, compute_fixed_labels(claim, types), taints)
    try:
        instance = await client.get_provider(node_class).launch(request)
    except OutOfStockError as error:
        await _record_out_of_stock(client, claim, error.offerings or _convert_to_patterns(choices))
        await client.delete_claim(claim, Event.warning(error.reason, str(error)))
        return None
    if instance is None:
        message = "the provider has accepted the launch, and has no instance yet"
        return Readiness(ReadinessState.RECONCILING, LifecycleReason.LAUNCHING, message)
    await _record_out_of_stock(client, claim, instance.out_of_stock)
    observed_types = apply_observations(available_types, node_class.status.observed_allocatable)
    instance = replace(instance, details={**instance.details, **build_price_details(node_class)})
    await _record_instance(client, claim, instance, {observed.name: observed for observed in observed_types})
    return None


def _convert_to_patterns(choices: Sequence[Choice]) -> list[OfferingPattern]:
    return [
        OfferingPattern(instance_type=choice.instance_type, zone=choice.zone, capacity_type=choice.capacity_type)
        for choice in choices
    ]


async def _record_out_of_stock(client: NodeClient, claim: NodeClaim, offerings: Sequence[OfferingPattern]) -> None:
    if offerings:
        await client.class_status.update_shortages(
            claim, lambda known, now: shortages.add_out_of_stock(known, offerings, now)
        )


async def _record_instance(
    client: NodeClient, claim: NodeClaim, instance: Instance, types: Mapping[str, InstanceType]
) -> None:
    """Replace the claim's planned labels and size with those of the instance that was launched."""
    # The type may have left the catalog since an earlier attempt launched the instance.
    instance_type = types.get(instance.instance_type) or InstanceType(instance.instance_type, {}, ())
    labels = {
        **compute_fixed_labels(claim, types),
        **build_type_labels_in_zone(instance_type, instance.zone),
        **instance.labels,
        **build_offering_labels(instance_type.name, instance.zone, instance.capacity_type),
    }
    if labels != claim.metadata.labels:
        # In a merge patch, null removes the labels that only the planned type had.
        removals = dict.fromkeys(claim.metadata.labels)
        claim = await client.patch_claim(claim, {"labels": {**removals, **labels}})
    message = "waiting for its Node to join"
    await client.update_claim(
        claim,
        Readiness(ReadinessState.RECONCILING, LifecycleReason.AWAITING_NODE, message),
        ConditionUpdate(LAUNCHED, True, LifecycleReason.LAUNCHED),
        ConditionUpdate(REGISTERED, False, LifecycleReason.AWAITING_NODE, message),
        ConditionUpdate(INITIALIZED, False, LifecycleReason.AWAITING_NODE, message),
        provider_id=instance.provider_id,
        image_id=instance.image or None,
        capacity=format_quantities(instance.capacity or compute_capacity(instance_type)) or None,
        allocatable=format_quantities(instance.allocatable or instance_type.allocatable) or None,
        price_per_hour=find_price(instance_type, instance.zone, instance.capacity_type),
        details=dict(instance.details) or None,
    )
    _launches.add(1, {"pool": claim.pool})
    message = f"launched {instance.provider_id}: {instance.capacity_type} {instance_type.name} in {instance.zone}"
    client.record_claim_event(claim, Event.normal(LifecycleReason.LAUNCHED, message))
