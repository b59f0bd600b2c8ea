"""Says in words what keeps a pod off the existing nodes, and out of each pool."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nodepack._scheduling.arrays import PODS_AXIS, Floats, Mask, can_hold, mask_from_bytes
from nodepack._scheduling.demand import PendingDemand
from nodepack._scheduling.groups import EquivalenceGroup
from nodepack._scheduling.label_index import NO_VALUE, LabelIndex
from nodepack._scheduling.launch_options import LaunchOptions, can_pool_set_label, list_offerings
from nodepack._scheduling.nodes import SimulatedNodes
from nodepack._scheduling.rules import AntiAffinityRule, GroupRules, SpreadRule
from nodepack._scheduling.topology import Domain
from nodepack.cluster import Pool
from nodepack.pods import Pod, find_untolerated_taint
from nodepack.quantity import ATTACH_PREFIX, format_quantity
from nodepack.requirements import CAPACITY_TYPE, INSTANCE_TYPE, RESERVATION_ID, ZONE, Term


class _FilterResult(NamedTuple):
    passed: Mask
    """The nodes or launch options that meet one condition."""
    failure: str
    """What to say of the others."""


def explain_unschedulable(
    group: EquivalenceGroup, state: SimulatedNodes, existing_count: int, demand: PendingDemand, headroom: Floats
) -> tuple[str, dict[str, str]]:
    """Return the whole reason, and each pool's part. The first `existing_count` nodes of `state` are the real ones."""
    rules = GroupRules(group, state.topology)
    by_pool = {}
    for index, pool in enumerate(demand.options.pools):
        by_pool[pool.name] = _explain_pool(rules, state, demand, headroom, index)
    parts = []
    if existing_count:
        parts.append(f"existing nodes: {_explain_existing_nodes(rules, state, existing_count)}")
    parts += [f"pool {name}: {reason}" for name, reason in by_pool.items()]
    if not by_pool:
        parts.append("there is no pool to launch a node from")
    return "; ".join(parts), by_pool


def _explain_existing_nodes(rules: GroupRules, state: SimulatedNodes, existing_count: int) -> str:
    """Count each node under the first filter that it fails, as kube-scheduler's own message does."""
    remaining = np.arange(len(state.nodes)) < existing_count
    causes = []
    for passed, failure in _run_node_filters(rules, state):
        if failed := np.count_nonzero(remaining & ~passed):
            causes.append(f"{failed} {failure}")
        remaining &= passed
    return ", ".join(causes) or "none has room"


def _run_label_filters(pod: Pod, index: LabelIndex) -> Iterator[_FilterResult]:
    for requirement in pod.node_selector:
        yield _FilterResult(index.match_requirement(requirement), str(requirement))
    if len(pod.node_affinity) == 1:
        for requirement in pod.node_affinity[0]:
            yield _FilterResult(index.match_requirement(requirement), str(requirement))
    yield _FilterResult(index.match_any_term(pod.node_affinity), f"node affinity ({_format_terms(pod.node_affinity)})")
    for volume in pod.volumes:
        failure = f"the topology of volume {volume.name or 'claims'} ({_format_terms(volume.topology)})"
        yield _FilterResult(index.match_any_term(volume.topology), failure)


def _run_node_filters(rules: GroupRules, state: SimulatedNodes) -> Iterator[_FilterResult]:
    pod = rules.group.pod
    taint_by_node = [find_untolerated_taint(node.taints, pod.tolerations) for node in state.nodes]
    for taint in dict.fromkeys(filter(None, taint_by_node)):
        passed = np.array([node_taint != taint for node_taint in taint_by_node])
        yield _FilterResult(passed, f"with the untolerated taint {taint}")
    for passed, failure in _run_label_filters(pod, state.label_index):
        yield _FilterResult(passed, f"not matching {failure}")
    for axis in np.flatnonzero(rules.group.size).tolist():
        passed = state.count_room_by_resource(rules.group, axis) > 0
        yield _FilterResult(passed, f"short of {_format_resource(state.axes.names[axis])}")
    for rule in rules.node_rules + rules.cell_rules:
        if isinstance(rule, SpreadRule):
            rule.update_max_per_domain(rule.counter.domains)
        passed = np.array([rule.count_allowed(domain) > 0 for domain in rule.counter.domain_by_node])
        yield _FilterResult(passed, f"ruled out by {rule.description}")


def _explain_pool(rules: GroupRules, state: SimulatedNodes, demand: PendingDemand, headroom: Floats, pool: int) -> str:
    """Narrow the pool's launch options filter by filter, and name the filter that leaves none."""
    options = demand.options
    group = rules.group
    remaining = options.pool == pool
    if not remaining.any():
        return _explain_pool_without_options(options.pools[pool])
    if taint := find_untolerated_taint(options.pools[pool].taints, group.pod.tolerations):
        return f"the pod does not tolerate the taint {taint}"
    if not options.pools[pool].accepts_priority(group.pod.priority):
        return f"the pod's priority of {group.pod.priority} is below its cutoff of {options.pools[pool].min_priority}"
    for passed, failure in _run_label_filters(group.pod, options.label_index):
        remaining &= passed
        if not remaining.any():
            return f"no node that it can launch matches {failure}"
    fitting = remaining & can_hold(options.room, group.size)
    if not fitting.any():
        return _explain_size(group.size, state.axes.names, options, remaining)
    for passed, failure in _run_launch_filters(rules, demand, headroom, pool):
        fitting &= passed
        if not fitting.any():
            return failure
    if requirement := options.find_unmet_min_values(pool, fitting):
        return f"the types that fit have fewer than {requirement.min_values} values of {requirement.key} (minValues)"
    if colocation := rules.list_colocation_rules():
        return f"{colocation[0].description} needs a matching pod on the same node, and no such node has room"
    descriptions = dict.fromkeys(rule.description for rule in rules.cell_rules + rules.node_rules)
    if descriptions:
        return f"no new node would satisfy {' and '.join(descriptions)}"
    return "its limits leave no room"


def _explain_pool_without_options(pool: Pool) -> str:
    remaining = []
    for instance_type in pool.instance_types:
        labels = {**pool.labels, **instance_type.labels, INSTANCE_TYPE: instance_type.name}
        for offering, reservation in list_offerings(instance_type):
            zone_labels = instance_type.zone_labels.get(offering.zone, {})
            remaining.append({**labels, **zone_labels, ZONE: offering.zone, CAPACITY_TYPE: offering.capacity_type})
            if reservation:
                remaining[-1][RESERVATION_ID] = reservation.id
    for requirement in pool.requirements:
        is_present = any(requirement.key in labels for labels in remaining)
        if not is_present and can_pool_set_label(requirement.key):
            continue
        remaining = [labels for labels in remaining if requirement.matches(labels)]
        if not remaining:
            return f"no instance type on offer meets its requirement {requirement}"
    return "no instance type on offer meets its requirements and labels together"


def _explain_size(size: Floats, resources: list[str], options: LaunchOptions, among: Mask) -> str:
    """Say why none of these options holds a pod of this size."""
    largest = options.room[among].max(axis=0)
    after = " after DaemonSets" if options.daemon_sets else ""
    needs = []
    for axis, resource in enumerate(resources):
        if largest[axis] < 0:
            return f"no instance type has enough {_format_resource(resource)} for the DaemonSets"
        need = f"{format_quantity(resource, int(size[axis]))} {_format_resource(resource)}"
        if size[axis] > largest[axis]:
            available = format_quantity(resource, int(largest[axis]))
            return f"the pod needs {need}, and the most that a type has{after} is {available}"
        if size[axis] and axis != PODS_AXIS:
            needs.append(need)
    return f"no instance type has {' and '.join(needs)} together{after}"


def _run_launch_filters(
    rules: GroupRules, demand: PendingDemand, headroom: Floats, pool: int
) -> Iterator[_FilterResult]:
    options = demand.options
    limits = options.pools[pool].limits
    yield _FilterResult(options.in_stock, "every offering that fits is out of stock")
    for axis, name in enumerate(options.limit_names):
        if name in limits:
            limit = format_quantity(name, max(int(limits[name]), 0))
            left = format_quantity(name, max(int(headroom[pool, axis]), 0))
            passed = options.limit_usage[:, axis] <= headroom[pool, axis]
            yield _FilterResult(passed, f"its {name} limit of {limit} is reached ({left} left)")
    for rule in rules.node_rules:
        if isinstance(rule, AntiAffinityRule):
            passed = ~demand.find_options_with_counted_daemons(rule.counter)
            yield _FilterResult(passed, f"{rule.description}: a DaemonSet runs on every node that fits")
    for rule in rules.cell_rules:
        codes, domains = options.label_index.get_domains(rule.counter.scope)
        if not isinstance(rule, AntiAffinityRule):
            yield _FilterResult(codes != NO_VALUE, f"{rule.description} needs a label that its nodes lack")
        if isinstance(rule, SpreadRule):
            launchable: set[Domain] = set()
            for cell in demand.find_cells(rules):
                launchable.update(domains[code] for code in set(codes[mask_from_bytes(cell.allowed)]))
            launchable.discard(None)
            rule.update_max_per_domain(rule.counter.domains | launchable)
        is_allowed = np.array([rule.count_allowed(domain) > 0 for domain in domains])
        failure = f"{rule.description} rules out every domain where it can launch a node that fits"
        yield _FilterResult(is_allowed[codes], failure)


def _format_terms(terms: tuple[Term, ...]) -> str:
    return " or ".join(" and ".join(map(str, term)) for term in terms)


def _format_resource(name: str) -> str:
    if name.startswith(ATTACH_PREFIX):
        return f"{name.removeprefix(ATTACH_PREFIX)} volume attachments"
    return name
