"""Which pods are below their pool's `expendablePodsPriorityCutoff`, and so need no other place when their node goes."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from nodepack import Node, Pod, Term
from nodepack.pods import find_untolerated_taint
from nodepack.requirements import NODE_POOL, ValueSet, intersect, match_labels
from servicescale.api.nodepool import NodePool
from servicescale.cluster.convert.aliases import add_stable_labels
from servicescale.cluster.state.node import convert_taints
from servicescale.cluster.state.pool import convert_pool_requirements


def is_expendable(pod: Pod, pool: NodePool | None, all_pools: Iterable[NodePool]) -> bool:
    """A pod that another pool may launch a node for is not expendable: evicting it would only move the cost."""
    if pool is None or pod.daemon_set or not _is_below_cutoff(pod, pool):
        return False
    return not any(_may_launch(other, pod, pool) for other in all_pools)


def drop_expendable_groups(node: Node, pool: NodePool | None, all_pools: Iterable[NodePool]) -> Node:
    pools = list(all_pools)
    kept = tuple(group for group in node.pods if not is_expendable(group.pod, pool, pools))
    return node if len(kept) == len(node.pods) else replace(node, pods=kept)


def _is_below_cutoff(pod: Pod, pool: NodePool) -> bool:
    cutoff = pool.spec.expendable_pods_priority_cutoff
    return cutoff is not None and pod.priority < cutoff


def _may_launch(pool: NodePool, pod: Pod, own_pool: NodePool) -> bool:
    """Only the pools' specs count. A class that is not ready for a moment must not make a pod expendable."""
    if pool.spec.replicas is not None or _is_below_cutoff(pod, pool):
        return False
    if find_untolerated_taint(convert_taints(pool.spec.template.spec.taints), pod.tolerations):
        return False
    try:
        offered = intersect((*convert_pool_requirements(pool), *_build_label_term(pool)))
    except ValueError:
        # The pool's status reports the invalid requirement, which may be mended at any moment.
        return True
    # A label that the pod's own pool sets comes from no instance type.
    for requirement in _build_label_term(own_pool):
        offered.setdefault(requirement.key, ValueSet(complement=False))
    return any(_may_match((*pod.node_selector, *term), offered) for term in pod.node_affinity or [()])


def _build_label_term(pool: NodePool) -> Term:
    labels = add_stable_labels(pool.spec.template.metadata.labels or {})
    return match_labels({**labels, NODE_POOL: pool.metadata.name})


def _may_match(term: Term, offered: Mapping[str, ValueSet]) -> bool:
    for key, wanted in intersect(term).items():
        shared = wanted & offered.get(key, ValueSet())
        if not shared.may_be_absent and shared.example() is None:
            return False
    return True
