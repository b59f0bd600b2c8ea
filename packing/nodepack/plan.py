"""The answer: where each pod goes, what to launch, and why the rest cannot run."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nodepack.quantity import Resources
from nodepack.requirements import RESERVATION_ID, Labels


class Choice(NamedTuple):
    """One way to launch a node."""

    instance_type: str
    zone: str
    capacity_type: str
    price: float


@dataclass(frozen=True, slots=True)
class NewNode:
    pool: str
    choices: tuple[Choice, ...]
    """The planned launch, then other choices that keep the plan valid, cheapest first, over up to 60 types.

    Choices that are there only to meet `minValues` may exceed the node's share of the pool's limits.
    """
    pods: Mapping[str, int]
    """Pod counts by workload name."""
    labels: Labels
    """As planned. Labels that do not come from the instance type or the offering hold for every choice."""
    requested: Resources
    """What its pods and DaemonSets take."""
    allocatable: Resources
    pods_by_key: Mapping[Any, int] = field(default_factory=dict, repr=False, compare=False)
    """The same pods as in `pods`, counted by `Workload.key`."""

    @property
    def instance_type(self) -> str:
        return self.choices[0].instance_type

    @property
    def zone(self) -> str:
        return self.choices[0].zone

    @property
    def capacity_type(self) -> str:
        return self.choices[0].capacity_type

    @property
    def price(self) -> float:
        return self.choices[0].price

    @property
    def reservation_id(self) -> str | None:
        """The capacity reservation of the planned launch. No other choice is in a reservation."""
        return self.labels.get(RESERVATION_ID)


@dataclass(frozen=True, slots=True)
class Unschedulable:
    workload: str
    count: int
    reason: str
    """One line that covers the existing nodes and every pool."""
    pools: Mapping[str, str]
    """Why each pool cannot launch a node for the pods, by pool name."""
    key: Any = field(default=None, repr=False, compare=False)
    """The workload's `Workload.key`."""


@dataclass(frozen=True, slots=True)
class Plan:
    new_nodes: tuple[NewNode, ...]
    existing: Mapping[str, Mapping[str, int]]
    """Pod counts by node name and then workload name, for the existing and in-flight nodes that get any."""
    unschedulable: tuple[Unschedulable, ...]
    existing_by_key: Mapping[str, Mapping[Any, int]] = field(default_factory=dict, repr=False, compare=False)
    """The same pods as in `existing`, counted by node name and then `Workload.key`."""

    @property
    def cost_per_hour(self) -> float:
        """The price of the new nodes."""
        return sum(node.price for node in self.new_nodes)


def count_by_reservation(nodes: Iterable[NewNode]) -> Counter[str]:
    """Return how many of the nodes are planned in each capacity reservation, by its ID."""
    return Counter(node.reservation_id for node in nodes if node.reservation_id)
