"""Corrects a catalog by what registered nodes report. A provider can only estimate what a kubelet leaves to pods."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from nodepack import InstanceType, Resources
from servicescale.api.nodeclass import ObservedAllocatable
from servicescale.catalog.types import POD_ENI, compute_capacity, is_extended_resource

# One faulty node must not resize its type for ever.
_MAX_OBSERVATION_AGE = timedelta(hours=24)


def apply_observations(
    types: Sequence[InstanceType], observations: Iterable[ObservedAllocatable] | None
) -> Sequence[InstanceType]:
    if not observations:
        return types
    observed = {observation.instance_type: observation.allocatable for observation in observations}
    return tuple(_correct_allocatable(instance_type, observed.get(instance_type.name)) for instance_type in types)


def _correct_allocatable(instance_type: InstanceType, observed: Resources | None) -> InstanceType:
    if not observed:
        return instance_type
    allocatable = {name: observed.get(name, amount) for name, amount in instance_type.allocatable.items()}
    capacity = {name: max(amount, allocatable.get(name, 0)) for name, amount in compute_capacity(instance_type).items()}
    return replace(instance_type, allocatable=allocatable, capacity=capacity)


def add_observation(
    known: Sequence[ObservedAllocatable], instance_type: InstanceType, reported: Resources, now: datetime
) -> tuple[ObservedAllocatable, ...]:
    """Record each resource of which a node reports another amount than the catalog. Of several, the least counts."""
    earlier = next((entry.allocatable for entry in known if entry.instance_type == instance_type.name), {})
    changes = {}
    for resource, estimate in instance_type.allocatable.items():
        amount = reported.get(resource)
        # A device plugin may not have found all of its devices yet. Pod ENIs are reported all at once.
        if not amount or (is_extended_resource(resource) and resource != POD_ENI):
            continue
        is_news = amount < earlier[resource] if resource in earlier else amount != estimate
        if is_news:
            changes[resource] = amount
    if not changes:
        return tuple(known)
    others = [entry for entry in known if entry.instance_type != instance_type.name]
    return (*others, ObservedAllocatable(instance_type=instance_type.name, allocatable=earlier | changes, since=now))


def prune_observations(known: Iterable[ObservedAllocatable], now: datetime) -> tuple[ObservedAllocatable, ...]:
    return tuple(entry for entry in known if now - entry.since < _MAX_OBSERVATION_AGE)
