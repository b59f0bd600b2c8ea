"""Asks nodepack for a pool's cheapest node, by packing one pod that fits anywhere."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nodepack import Cluster, InstanceType, NewNode, Plan, Pod, Pool, Toleration, pack
from nodepack import Workload as PodGroup

_ANY_POD = PodGroup("a node", Pod(tolerations=(Toleration(operator="Exists"),)))


async def plan_cheapest_node(pool: Pool, daemon_sets: Mapping[str, Pod]) -> NewNode | None:
    plan = await _pack_any_pod(Cluster(pools=[pool], daemon_sets=daemon_sets))
    return plan.new_nodes[0] if plan.new_nodes else None


async def explain_mismatch(pool: Pool, catalog: Sequence[InstanceType]) -> str:
    """Return why no instance type suits the pool, if none does. Shortages and limits are temporary, so ignored."""
    instance_types = [_mark_available(instance_type) for instance_type in catalog]
    plan = await _pack_any_pod(Cluster(pools=[replace(pool, instance_types=instance_types, limits={})]))
    return plan.unschedulable[0].pools[pool.name] if plan.unschedulable else ""


def _mark_available(instance_type: InstanceType) -> InstanceType:
    offerings = tuple(offering._replace(available=True) for offering in instance_type.offerings)
    reservations = tuple(reservation._replace(available=1) for reservation in instance_type.reservations)
    return replace(instance_type, offerings=offerings, reservations=reservations)


async def _pack_any_pod(cluster: Cluster) -> Plan:
    return await asyncio.to_thread(pack, [_ANY_POD], cluster, thorough=False)
