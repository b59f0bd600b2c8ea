"""The ways in which a failover may unfold: when the shed pods go, and how the scheduler takes the raised ones."""

import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from nodepack.rehearsal import NodeChoice, PodSlot
from servicescale.api.keys import Key
from servicescale.failover import policy
from servicescale.failover.planning import shedding
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.failover.planning.shedding import ShedCandidates, Victim

_BATCHES_PER_TIER = 12


class ShedTiming(Enum):
    """The first round of a shed is ordered at the activation. It is the least shed, or the whole shed under `All`."""

    BY_TIER = auto()
    """The raised pods come first, and then the pods of each tier go together."""
    IN_BATCHES = auto()
    """The same, with each tier's pods going a few at a time."""
    IN_ANY_ORDER = auto()
    """The batches of all tiers are mixed, as when some pods take longer to stop."""
    PARTLY_AHEAD = auto()
    """A random part of the first round is gone before the raised pods come."""
    AHEAD = auto()
    """All of the first round is gone by then, so any pod may take the room that was freed for another."""
    FAR_AHEAD = auto()
    """A random part of the later rounds is gone too, as when the raised pods are slow to be created."""


class Scenario(NamedTuple):
    timing: ShedTiming
    node_choice: NodeChoice
    is_shuffled: bool = True
    """If not, the pods that could run anywhere come first."""


# The orders that are worst on the whole. A large cluster is simulated with these alone.
FIRST_SCENARIOS = (
    Scenario(ShedTiming.BY_TIER, NodeChoice.EMPTIEST, is_shuffled=False),
    Scenario(ShedTiming.BY_TIER, NodeChoice.ANY_PLACE, is_shuffled=False),
)
# Those that most often fail alone come first, for a cluster that gets only a few runs.
_REPEATED_SCENARIOS = (
    Scenario(ShedTiming.AHEAD, NodeChoice.EMPTIEST, is_shuffled=False),
    Scenario(ShedTiming.AHEAD, NodeChoice.ANY_NODE),
    Scenario(ShedTiming.IN_BATCHES, NodeChoice.ANY_PLACE),
    Scenario(ShedTiming.AHEAD, NodeChoice.EMPTIEST),
    Scenario(ShedTiming.PARTLY_AHEAD, NodeChoice.ANY_NODE),
    Scenario(ShedTiming.PARTLY_AHEAD, NodeChoice.EMPTIEST),
    Scenario(ShedTiming.IN_ANY_ORDER, NodeChoice.ANY_NODE),
    Scenario(ShedTiming.AHEAD, NodeChoice.ANY_PLACE),
    Scenario(ShedTiming.FAR_AHEAD, NodeChoice.ANY_NODE),
    Scenario(ShedTiming.FAR_AHEAD, NodeChoice.ANY_PLACE),
)


def get_scenario(run: int) -> Scenario:
    if run < len(FIRST_SCENARIOS):
        return FIRST_SCENARIOS[run]
    return _REPEATED_SCENARIOS[(run - len(FIRST_SCENARIOS)) % len(_REPEATED_SCENARIOS)]


class SimulatedShed:
    """All that a demand may shed, in the batches in which it frees room."""

    def __init__(self, demand: FailoverDemand) -> None:
        self._demand = demand

    def list_batches(self, timing: ShedTiming, seed: int) -> Iterator[Sequence[PodSlot]]:
        """The first batch is gone before any raised pod comes, and may be empty."""
        if timing in (ShedTiming.PARTLY_AHEAD, ShedTiming.AHEAD, ShedTiming.FAR_AHEAD):
            return self._list_from_first_round(timing, random.Random(seed))
        return self._list_after_raise(timing, random.Random(seed))

    def _list_after_raise(self, timing: ShedTiming, generator: random.Random) -> Iterator[Sequence[PodSlot]]:
        yield ()
        candidates = self._draw_candidates(generator)
        batches = _split_into_batches(candidates, 1 if timing is ShedTiming.BY_TIER else _BATCHES_PER_TIER)
        if timing is ShedTiming.IN_ANY_ORDER:
            generator.shuffle(batches)
        yield from batches

    def _list_from_first_round(self, timing: ShedTiming, generator: random.Random) -> Iterator[Sequence[PodSlot]]:
        first_round, later_rounds = self._take_first_round(self._draw_candidates(generator))
        generator.shuffle(first_round)
        gone = generator.randint(0, len(first_round)) if timing is ShedTiming.PARTLY_AHEAD else len(first_round)
        batches = _split_into_batches(ShedCandidates(first_round[gone:], later_rounds), _BATCHES_PER_TIER)
        # Where the least shed is none, nothing is shed until raised pods are pending.
        goes_further = timing is ShedTiming.FAR_AHEAD and any(later_rounds) and self._least_counts
        more = generator.randint(0, len(batches)) if goes_further else 0
        yield list(chain(first_round[:gone], *batches[:more]))
        yield from batches[more:]

    def _draw_candidates(self, generator: random.Random) -> ShedCandidates:
        return shedding.list_candidates(self._demand, rank=lambda _: generator.random())

    @cached_property
    def _least_counts(self) -> Counter[Key]:
        return Counter(victim.service.key for victim in shedding.compute_minimum_shed(self._demand).victims)

    def _take_first_round(self, candidates: ShedCandidates) -> tuple[list[PodSlot], list[list[Victim]]]:
        """Return its pods, and the others by tier. A cap says only how many of a service's pods go."""
        taken = list(candidates.leaving)
        if policy.sheds_all(self._demand.failover):
            return taken + [victim.slot for victim in chain(*candidates.victims_by_tier)], []
        to_take = self._least_counts.copy()
        left_by_tier = []
        for victims in candidates.victims_by_tier:
            left = []
            for victim in victims:
                if to_take[victim.service.key]:
                    to_take[victim.service.key] -= 1
                    taken.append(victim.slot)
                else:
                    left.append(victim)
            left_by_tier.append(left)
        return taken, left_by_tier


def _split_into_batches(candidates: ShedCandidates, batches_per_tier: int) -> list[Sequence[PodSlot]]:
    stages = [candidates.leaving]
    for victims in candidates.victims_by_tier:
        stages.append([victim.slot for victim in victims])
    batches = []
    for slots in filter(None, stages):
        size = math.ceil(len(slots) / batches_per_tier)
        batches += [slots[start : start + size] for start in range(0, len(slots), size)]
    return batches
