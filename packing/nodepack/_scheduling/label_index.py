"""Label and taint rules, answered for many nodes at once."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nodepack._scheduling.arrays import Ints, Mask
from nodepack.cluster import Node
from nodepack.pods import Pod, Taint, Toleration, find_untolerated_taint
from nodepack.requirements import HOSTNAME, NODE_NAME, Labels, Requirement, Term

# Stands for a label that every node has with one value, for rules that span the cluster.
CLUSTER_WIDE = ""
# In a `LabelColumn`, the code of a node that has no value.
NO_VALUE = 0


class TopologyScope(NamedTuple):
    """A topology key, and the nodes that take part in it."""

    key: str
    other_keys: tuple[str, ...] = ()
    """Further labels that a node must have."""
    node_selector: Term = ()
    node_affinity: tuple[Term, ...] = ()
    tolerations: tuple[Toleration, ...] | None = None
    """None if taints are ignored."""


class LabelColumn(NamedTuple):
    """One label of every node, dictionary-encoded."""

    codes: Ints
    """Indexes into `values`: (nodes,)."""
    values: list[str | None]
    """The distinct values. The first, at `NO_VALUE`, is None."""


class LabelIndex:
    """The labels and taints of real nodes, or of nodes that could be launched. Every mask is (nodes,)."""

    def __init__(self, labels: Sequence[Labels], taints: Sequence[tuple[Taint, ...]]) -> None:
        self.labels = labels
        code_by_taints: dict[tuple[Taint, ...], int] = {}
        codes = [code_by_taints.setdefault(node_taints, len(code_by_taints)) for node_taints in taints]
        self._taint_codes = np.array(codes, dtype=np.int64)
        self._taint_sets = list(code_by_taints)
        effects = {taint.effect for taint_set in self._taint_sets for taint in taint_set}
        self.has_soft_taints = "PreferNoSchedule" in effects
        self._columns: dict[str, LabelColumn] = {}
        self._domains: dict[TopologyScope, LabelColumn] = {}
        self._pod_matches: dict[object, Mask] = {}

    @classmethod
    def from_nodes(cls, nodes: Sequence[Node]) -> "LabelIndex":
        labels = [{HOSTNAME: node.name, **node.labels, NODE_NAME: node.name} for node in nodes]
        return cls(labels, [node.taints for node in nodes])

    def get_column(self, key: str) -> LabelColumn:
        if key not in self._columns:
            code_by_value: dict[str | None, int] = {None: NO_VALUE}
            default = "" if key == CLUSTER_WIDE else None
            codes = [code_by_value.setdefault(labels.get(key, default), len(code_by_value)) for labels in self.labels]
            self._columns[key] = LabelColumn(np.array(codes, dtype=np.int64), list(code_by_value))
        return self._columns[key]

    def match_requirement(self, requirement: Requirement) -> Mask:
        codes, values = self.get_column(requirement.key)
        allowed = requirement.allowed()
        return np.array([value in allowed for value in values])[codes]

    def match_term(self, term: Term) -> Mask:
        mask = np.ones(len(self.labels), dtype=np.bool_)
        for requirement in term:
            mask &= self.match_requirement(requirement)
        return mask

    def match_any_term(self, terms: tuple[Term, ...]) -> Mask:
        """As in node affinity, no terms at all match every node, and an empty term matches none."""
        mask = np.full(len(self.labels), not terms)
        for term in terms:
            if term:
                mask |= self.match_term(term)
        return mask

    def match_tolerations(self, tolerations: tuple[Toleration, ...], *, soft: bool = False) -> Mask:
        tolerated = [find_untolerated_taint(taints, tolerations, soft=soft) is None for taints in self._taint_sets]
        return np.array(tolerated, dtype=np.bool_)[self._taint_codes]

    def match_pod(self, pod: Pod, preferred: Term = (), *, soft_taints: bool = False) -> Mask:
        """Return the nodes whose labels and taints suit the pod and its volumes. The mask is shared: copy to change."""
        selector = pod.node_selector + preferred
        volume_topologies = tuple(volume.topology for volume in pod.volumes if volume.topology)
        cache_key = (selector, pod.node_affinity, pod.tolerations, volume_topologies, soft_taints)
        mask = self._pod_matches.get(cache_key)
        if mask is None:
            mask = self.match_term(selector) & self.match_tolerations(pod.tolerations, soft=soft_taints)
            for terms in (pod.node_affinity, *volume_topologies):
                mask &= self.match_any_term(terms)
            self._pod_matches[cache_key] = mask
        return mask

    def get_domains(self, scope: TopologyScope) -> LabelColumn:
        """Return each node's domain, which is None if the node takes no part in the scope."""
        domains = self._domains.get(scope)
        if domains is None:
            takes_part = self.match_term(scope.node_selector) & self.match_any_term(scope.node_affinity)
            for key in scope.other_keys:
                takes_part &= self.get_column(key).codes != NO_VALUE
            if scope.tolerations is not None:
                takes_part &= self.match_tolerations(scope.tolerations)
            codes, values = self.get_column(scope.key)
            domains = self._domains[scope] = LabelColumn(np.where(takes_part, codes, NO_VALUE), values)
        return domains

    def split_into_cells(
        self, scopes: Sequence[TopologyScope], nodes: Ints
    ) -> list[tuple[tuple[str | None, ...], Ints]]:
        """Split `nodes` into cells that share a domain in every scope. Return each cell's domains and nodes.

        The nodes of a cell keep their order.
        """
        if not len(nodes):
            return []
        if not scopes:
            return [((), nodes)]
        columns = [self.get_domains(scope) for scope in scopes]
        # A cell's number has one digit for each scope, in mixed radix.
        cell_numbers = np.zeros(len(nodes), dtype=np.int64)
        for codes, values in columns:
            cell_numbers = cell_numbers * len(values) + codes[nodes]
        order = np.argsort(cell_numbers, kind="stable")
        cell_numbers = cell_numbers[order]
        nodes = nodes[order]
        boundaries = np.flatnonzero(cell_numbers[1:] != cell_numbers[:-1]) + 1
        cells = []
        for start, end in pairwise([0, *boundaries.tolist(), len(nodes)]):
            domains = tuple(values[codes[nodes[start]]] for codes, values in columns)
            cells.append((domains, nodes[start:end]))
        return cells
