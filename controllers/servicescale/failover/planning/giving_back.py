"""Simulates what `tier_order` does when the scheduler has given a critical pod's room to a less critical raise."""

import math
import random
from collections import Counter

from nodepack import Workload as PodGroup
from nodepack.rehearsal import SchedulerSimulation
from servicescale.cluster.convert.stateful_sets import is_stateful_set
from servicescale.cluster.scale_down import PodsByWorkload
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.failover.planning.planned_service import PlannedService
from servicescale.failover.planning.tier_order import list_raise_victims
from servicescale.workloads.refs import WorkloadRef

_BATCHES = 12


def fits_after_giving_back(demand: FailoverDemand, simulation: SchedulerSimulation, seed: int) -> bool:
    """Whether every raised pod has a node once the less critical tiers have made way, and have been raised again.

    `simulation` has ended with the whole shed made, and with raised pods pending.
    """
    tiers = {service.workload: service.tier for service in demand.raised}
    pending = simulation.list_pending()
    stranded_tier = max(tiers[group.key] for group in pending if group.key in tiers)
    services = [
        service for service in demand.raised if service.tier > stranded_tier and _will_give_back(demand, service)
    ]
    if not services:
        return False

    cluster = simulation.build_cluster()
    generator = random.Random(seed)
    scheduled = PodsByWorkload(cluster, lost_nodes=demand.lost_nodes)
    victims = list_raise_victims(demand, services, scheduled, rank=lambda _: generator.random())
    making_way = SchedulerSimulation(pending, cluster, seed=seed, shuffle=True)
    given_back: Counter[WorkloadRef] = Counter()
    batch_size = max(1, math.ceil(len(victims) / _BATCHES))
    for start in range(0, len(victims), batch_size):
        batch = victims[start : start + batch_size]
        making_way.remove([victim.slot for victim in batch])
        given_back.update(victim.service.workload for victim in batch)
        making_way.schedule()
        if not any(group.key in tiers for group in making_way.list_pending()):
            break
    else:
        return False

    returning = []
    for workload, count in given_back.items():
        returning.append(PodGroup(str(workload.key), demand.capacity.next_pods[workload].pod, count, key=workload))
    raised_again = SchedulerSimulation(returning, making_way.build_cluster(), seed=seed, shuffle=True)
    raised_again.schedule()
    return not raised_again.list_pending()


def _will_give_back(demand: FailoverDemand, service: PlannedService) -> bool:
    """An autoscaler may keep the raise, and a StatefulSet's volumes would tie its pods to where they first ran."""
    if service.is_stuck or is_stateful_set(service.workload) or service.workload not in demand.capacity.next_pods:
        return False
    is_autoscaled = demand.snapshot.autoscalers.may_scale(service.key)
    return demand.can_give_back(service) and not is_autoscaled and not demand.scheduled.count_lost(service.workload)
