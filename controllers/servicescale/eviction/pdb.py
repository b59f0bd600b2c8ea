"""PodDisruptionBudgets, and whether they would let the Eviction API evict a pod."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from pydantic import ValidationError

from nodepack import Labels, PodBudget
from servicescale.api.keys import Json, Key
from servicescale.api.selectors import Selector, parse_kubernetes_selector
from servicescale.cluster.state.pod import StatePod
from servicescale.cluster.well_known import PENDING
from servicescale.eviction.blocker import Blocker, EvictionReason
from servicescale.manifests.fields import Fields
from servicescale.runtime.factory import InformerFactory
from servicescale.runtime.resources import PDBS

_COUNT_OR_PERCENTAGE = re.compile("[0-9]{1,10}%?")


@dataclass(frozen=True, slots=True)
class Pdb:
    key: Key
    selector: Selector | None
    """None selects no pod, and an empty selector selects every pod in the namespace."""
    budget: PodBudget
    always_allows_unready: bool
    is_observed: bool
    """Whether the counts below are for the latest spec."""
    expected: int
    healthy: int
    desired_healthy: int
    allowed: int
    """How many pods may be evicted at present."""

    @classmethod
    def parse(cls, raw: Json) -> Self:
        """Read a PDB from the API server, or from a file, where it has no status. Raises FieldError."""
        fields = Fields(raw)
        metadata = fields["metadata"]
        spec = fields["spec"]
        status = fields["status"]
        return cls(
            key=Key(metadata.string("namespace", "default"), metadata.string("name", None)),
            selector=_parse_selector(spec),
            budget=PodBudget(_parse_amount(spec, "minAvailable"), _parse_amount(spec, "maxUnavailable")),
            always_allows_unready=spec.string("unhealthyPodEvictionPolicy") == "AlwaysAllow",
            is_observed=status.integer("observedGeneration", 0) >= metadata.integer("generation", 0),
            expected=status.integer("expectedPods", 0),
            healthy=status.integer("currentHealthy", 0),
            desired_healthy=status.integer("desiredHealthy", 0),
            allowed=status.integer("disruptionsAllowed", 0),
        )

    @property
    def has_limit(self) -> bool:
        """Whether the PDB sets `minAvailable` or `maxUnavailable`."""
        return self.budget.min_available is not None or self.budget.max_unavailable is not None

    @property
    def never_allows(self) -> bool:
        """Whether the PDB would refuse an eviction even with every pod healthy."""
        return self.expected > 0 and not self.budget.allowed(self.expected)

    def covers(self, namespace: str, labels: Labels) -> bool:
        return namespace == self.key.namespace and self.selector is not None and self.selector.matches(labels)


def _parse_selector(spec: Fields) -> Selector | None:
    if "selector" not in spec:
        return None
    try:
        return parse_kubernetes_selector(spec["selector"].raw)
    except (ValidationError, TypeError):
        raise spec.error("selector", "is not a label selector") from None


def _parse_amount(spec: Fields, name: str) -> int | str | None:
    if name not in spec:
        return None
    amount: int | str = spec.raw[name]
    if not _COUNT_OR_PERCENTAGE.fullmatch(str(amount)):
        raise spec.error(name, "must be a whole number or a percentage")
    return amount


def find_pdb_blocker(pod: StatePod, pdbs: Sequence[Pdb]) -> Blocker | None:
    """Return why the Eviction API would refuse a pod that these PDBs cover."""
    if not pdbs or pod.phase == PENDING or pod.deleted:
        return None
    if len(pdbs) > 1:
        names = " and ".join(pdb.key.name for pdb in pdbs)
        message = f"pod {pod.key} is under the PDBs {names}, so Kubernetes will not evict it"
        return Blocker(EvictionReason.SEVERAL_PDBS, message)
    (pdb,) = pdbs
    has_enough_healthy_pods = pdb.healthy >= pdb.desired_healthy > 0
    if not pod.ready and (pdb.always_allows_unready or has_enough_healthy_pods):
        return None
    if pdb.is_observed and pdb.allowed > 0:
        return None

    subject = f"PDB {pdb.key} ({pdb.budget}, with {pdb.healthy} of {pdb.expected} pods healthy)"
    if not pod.ready:
        policy = "its unhealthyPodEvictionPolicy is IfHealthyBudget; AlwaysAllow would let the pod go"
        return Blocker(EvictionReason.UNHEALTHY_POD_POLICY, f"{subject} keeps the unready pod {pod.key.name}: {policy}")
    if pdb.never_allows:
        return Blocker(EvictionReason.PDB_NEVER_ALLOWS, f"{subject} can never allow evicting pod {pod.key.name}")
    return Blocker(EvictionReason.PDB_EXHAUSTED, f"{subject} does not allow evicting pod {pod.key.name} now")


class PdbCache:
    """The cluster's PDBs. Put `informer` in the controller's `required_caches`."""

    def __init__(self, caches: InformerFactory) -> None:
        self.informer = caches.informer(PDBS, Pdb.parse)
        self._index = self.informer.index(_list_index_values)

    def list_covering(self, pod: StatePod) -> list[Pdb]:
        """Return the PDBs that select a pod, in order of name."""
        namespace = pod.key.namespace
        labels = pod.template.pod.labels
        candidates = self._index.get((namespace,))
        for key, value in labels.items():
            candidates += self._index.get((namespace, key, value))
        return sorted((pdb for pdb in candidates if pdb.covers(namespace, labels)), key=lambda pdb: pdb.key)

    def find_blocker(self, pod: StatePod) -> Blocker | None:
        return find_pdb_blocker(pod, self.list_covering(pod))


def _list_index_values(pdb: Pdb) -> list[tuple[str, ...]]:
    """Index a PDB by one label that it requires, which spares trying every PDB of a namespace on every pod."""
    if pdb.selector and pdb.selector.match_labels:
        key, value = min(pdb.selector.match_labels.items())
        return [(pdb.key.namespace, key, value)]
    return [(pdb.key.namespace,)]
