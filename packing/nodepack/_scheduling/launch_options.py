"""Every node that the pools could launch, as arrays. One row is an option: a pool, a type, an offering and labels."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from nodepack._scheduling.arrays import Floats, Ints, Mask, ResourceAxes, can_hold
from nodepack._scheduling.label_index import LabelIndex
from nodepack.cluster import CapacityReservation, Cluster, InstanceType, Node, Offering, Pool
from nodepack.pods import Pod
from nodepack.requirements import (
    CAPACITY_TYPE,
    HOSTNAME,
    INSTANCE_TYPE,
    NODE_NAME,
    NODE_POOL,
    RESERVATION_ID,
    RESERVED,
    ZONE,
    Labels,
    Requirement,
    ValueSet,
    intersect,
)

# The name of a node that is yet to be launched. No selector can name it, as it is not a valid label value.
_UNNAMED = "(new)"
# Labels in these domains describe the machine, so a pool's requirements can select them but never set them.
_MACHINE_DOMAINS = (".kubernetes.io", ".k8s.io", ".karpenter.sh", ".karpenter.k8s.aws", ".k8s.aws")
# Subdomains of the above in which a pool may set labels.
_POOL_DOMAINS = ("node-restriction.kubernetes.io", "node-role.kubernetes.io", "kops.k8s.io")
_MAX_LABEL_VARIANTS = 64
NO_RESERVATION = -1
# Karpenter's `WellKnownExoticResources`.
_ACCELERATORS = frozenset(
    ("nvidia.com/gpu", "amd.com/gpu", "aws.amazon.com/neuron", "aws.amazon.com/neuroncore", "habana.ai/gaudi")
)

# The node label keys that pods refer to, each with the values that the pods name.
_RequestedLabels = dict[str, set[str]]


class LaunchOption(NamedTuple):
    pool: int
    """An index into `LaunchOptions.pools`."""
    instance_type: InstanceType
    offering: Offering
    variant: int
    """Which of the label sets that the pool can give a node."""
    reservation: CapacityReservation | None = None


class LaunchOptions:
    """An option is known by its index in `rows`. Arrays are (options,) unless they say otherwise."""

    def __init__(self, cluster: Cluster, pods: Sequence[Pod], axes: ResourceAxes) -> None:
        self.pools = sorted(cluster.pools, key=lambda pool: (-pool.weight, pool.name))
        self.rows: list[LaunchOption] = []
        labels: list[Labels] = []
        requested = _find_requested_labels(pods) if self.pools else {}
        for index, pool in enumerate(self.pools):
            for row, row_labels in _list_options(index, pool, requested):
                self.rows.append(row)
                labels.append(row_labels)
        self.label_index = LabelIndex(labels, [self.pools[row.pool].taints for row in self.rows])
        self.pool = np.array([row.pool for row in self.rows], dtype=np.int64)
        self.variant = np.array([row.variant for row in self.rows], dtype=np.int64)
        self.weight = np.array([pool.weight for pool in self.pools], dtype=np.int64)[self.pool]
        self.price = np.array([row.offering.price for row in self.rows], dtype=np.float64)
        self.in_stock = np.array([row.offering.available for row in self.rows], dtype=np.bool_)

        self.reservation = np.full(len(self.rows), NO_RESERVATION)
        """A number for each capacity reservation, which all pools share."""
        self._reservation_sizes = self._number_reservations()
        self.reservation_room = self._reservation_sizes.copy()
        """How many more nodes each reservation has room for: (reservations,)."""

        # An InstanceType holds mappings and cannot be hashed, so types are told apart by identity.
        type_by_id = {id(row.instance_type): row.instance_type for row in self.rows}
        number_by_id = {identity: number for number, identity in enumerate(type_by_id)}
        types = list(type_by_id.values())
        self.type = np.array([number_by_id[id(row.instance_type)] for row in self.rows], dtype=np.int64)
        """A number for each distinct instance type."""

        self.is_metal = np.array([_is_metal(instance_type) for instance_type in types], dtype=np.bool_)[self.type]
        has_accelerator = [not _ACCELERATORS.isdisjoint(instance_type.allocatable) for instance_type in types]
        self.has_accelerator = np.array(has_accelerator, dtype=np.bool_)[self.type]

        allocatable = axes.build_allocatable([instance_type.allocatable for instance_type in types])
        self.room = np.asfortranarray(allocatable[self.type])
        """What is left for pods after DaemonSets: (options, resources)."""
        self.daemon_sets = {name: self.label_index.match_pod(pod) for name, pod in cluster.daemon_sets.items()}
        """The options on which each DaemonSet runs."""
        for name, runs_on in self.daemon_sets.items():
            self.room[runs_on] -= axes.build_pod_size(cluster.daemon_sets[name])

        self.limit_names = sorted({resource for pool in self.pools for resource in pool.limits})
        """The resources that any pool limits."""
        self.limit_usage = self._build_limit_usage(types)[self.type]
        """What a node counts toward its pool's limits: (options, limits)."""
        self.headroom = self._build_headroom()
        """What each pool has left of each limit, before this plan: (pools, limits)."""
        self.min_values: dict[int, list[Requirement]] = {}
        """The `minValues` requirements of each pool that has any."""
        for index, pool in enumerate(self.pools):
            if requirements := [requirement for requirement in pool.requirements if requirement.min_values > 1]:
                self.min_values[index] = requirements

    def _number_reservations(self) -> Ints:
        """Fill in `reservation`, and return how many nodes each reservation has room for."""
        numbers: dict[str, int] = {}
        sizes: dict[str, int] = {}
        for option, row in enumerate(self.rows):
            if reservation := row.reservation:
                self.reservation[option] = numbers.setdefault(reservation.id, len(numbers))
                # One pool may be kept out of a reservation that another pool can still use.
                sizes[reservation.id] = max(reservation.available, sizes.get(reservation.id, 0))
        return np.array(list(sizes.values()), dtype=np.int64)

    def update_reservations(self, planned: Iterable[int]) -> None:
        """Set what the nodes with these options leave of each reservation. A full reservation is out of stock."""
        if not len(self._reservation_sizes):
            return
        used = self.reservation[list(planned)]
        counts = np.bincount(used[used != NO_RESERVATION], minlength=len(self._reservation_sizes))
        self.reservation_room = self._reservation_sizes - counts
        for option in np.flatnonzero(self.reservation != NO_RESERVATION).tolist():
            has_room = self.reservation_room[self.reservation[option]] > 0
            self.in_stock[option] = has_room and self.rows[option].offering.available

    def _build_limit_usage(self, types: Sequence[InstanceType]) -> Floats:
        usage = [[instance_type.usage(name) for name in self.limit_names] for instance_type in types]
        return np.array(usage, dtype=np.float64).reshape(len(types), len(self.limit_names))

    def _build_headroom(self) -> Floats:
        headroom = np.zeros((len(self.pools), len(self.limit_names)))
        for index, pool in enumerate(self.pools):
            headroom[index] = [pool.limits.get(name, np.inf) - pool.usage.get(name, 0) for name in self.limit_names]
        return headroom

    def filter_by_priority(self, allowed: Mask, priority: int) -> Mask:
        """Narrow `allowed` to the pools that launch nodes for a pod of this priority."""
        for index, pool in enumerate(self.pools):
            if not pool.accepts_priority(priority):
                allowed = allowed & (self.pool != index)
        return allowed

    def find_within_limits(self, headroom: Floats) -> Mask:
        """Return the options of which one more node fits in `headroom` (pools, limits)."""
        return np.asarray((self.limit_usage <= headroom[self.pool]).all(axis=1))

    def find_unmet_min_values(self, pool: int, choices: Mask) -> Requirement | None:
        """Return a `minValues` requirement of the pool that these launch choices do not meet."""
        for requirement in self.min_values.get(pool, ()):
            in_pool = self.pool == pool
            # As in Karpenter, what counts is the types that remain, with everything that they offer.
            remaining_types = self.type[choices & in_pool]
            remaining = in_pool & self.in_stock & np.isin(self.type, remaining_types)
            codes = self.label_index.get_column(requirement.key).codes[remaining]
            if np.count_nonzero(np.unique(codes)) < requirement.min_values:
                return requirement
        return None

    def filter_by_min_values(self, allowed: Mask, load: Floats) -> Mask:
        """Narrow `allowed` to the pools whose `minValues` a node with this load can meet."""
        for pool in self.min_values:
            if self.find_unmet_min_values(pool, allowed & can_hold(self.room, load)):
                allowed = allowed & (self.pool != pool)
        return allowed

    def build_node(self, option: int, name: str) -> Node:
        row = self.rows[option]
        labels = {**self.label_index.labels[option], HOSTNAME: name}
        return Node(name, row.instance_type.allocatable, labels, self.pools[row.pool].taints, in_flight=True)


def can_pool_set_label(key: str) -> bool:
    domain = "." + key.rpartition("/")[0]
    return domain.endswith(_POOL_DOMAINS) or not domain.endswith(_MACHINE_DOMAINS)


def _is_metal(instance_type: InstanceType) -> bool:
    """EC2 names such types like `m5.metal` and `c7i.metal-24xl`, and Google Cloud like `c3-standard-192-metal`."""
    return "metal" in instance_type.name


def _find_requested_labels(pods: Iterable[Pod]) -> _RequestedLabels:
    requested: _RequestedLabels = {}
    for pod in pods:
        terms = [pod.node_selector, *pod.node_affinity]
        terms += [preference.term for preference in pod.node_preferences]
        for volume in pod.volumes:
            terms += volume.topology
        for term in terms:
            for requirement in term:
                values = requested.setdefault(requirement.key, set())
                if requirement.operator == "In":
                    values.update(requirement.values)
        for rules in (pod.spreads, pod.affinity, pod.anti_affinity):
            for rule in rules:
                requested.setdefault(rule.topology_key, set())
    return requested


def _list_label_variants(pool: Pool, requested: _RequestedLabels) -> list[dict[str, str]]:
    """Return the label sets that the pool can give a node: its own labels, and a value for each key left open."""
    fixed = {**pool.labels, NODE_POOL: pool.name, HOSTNAME: _UNNAMED, NODE_NAME: _UNNAMED}
    offering_keys = _list_offering_keys(pool)
    # For each open key, the labels to choose from. The value None leaves the label out.
    choices: list[list[tuple[str, str | None]]] = []
    for key, allowed in intersect(pool.requirements).items():
        if key in fixed or key in offering_keys or not can_pool_set_label(key):
            continue
        if any(key in instance_type.labels for instance_type in pool.instance_types):
            continue
        values: list[str | None] = []
        if key in requested:
            values = [value for value in sorted(requested[key] | allowed.values) if value in allowed]
        if allowed.may_be_absent:
            values.insert(0, None)
        elif not values:
            values = [allowed.example()]
        choices.append([(key, value) for value in values])
    # One open key can have any number of values. Only the product of several keys must stay bounded.
    max_variants = max([_MAX_LABEL_VARIANTS, *map(len, choices)])
    variants = []
    for combination in islice(product(*choices), max_variants):
        variants.append(fixed | {key: value for key, value in combination if value is not None})
    return variants


def _list_options(pool_index: int, pool: Pool, requested: _RequestedLabels) -> Iterator[tuple[LaunchOption, Labels]]:
    """Yield each option that meets the pool's requirements, with the labels that its node would have."""
    required = intersect(pool.requirements)
    zones = required.pop(ZONE, None)
    capacity_types = required.pop(CAPACITY_TYPE, None)
    required_of_offerings = {key: required.pop(key) for key in _list_offering_keys(pool) if key in required}
    for variant, pool_labels in enumerate(_list_label_variants(pool, requested)):
        for instance_type in pool.instance_types:
            labels = {**pool_labels, **instance_type.labels, INSTANCE_TYPE: instance_type.name}
            keeps_pool_labels = pool_labels.items() <= labels.items()
            if not keeps_pool_labels or not _meets_all(labels, required):
                continue
            for offering, reservation in list_offerings(instance_type):
                zone, capacity_type, _, _ = offering
                if zones is not None and zone not in zones:
                    continue
                if capacity_types is not None and capacity_type not in capacity_types:
                    continue
                if labels.get(ZONE, zone) != zone or labels.get(CAPACITY_TYPE, capacity_type) != capacity_type:
                    continue
                option_labels = {**labels, ZONE: zone, CAPACITY_TYPE: capacity_type}
                if instance_type.zone_labels:
                    option_labels.update(instance_type.zone_labels.get(zone, {}))
                if reservation:
                    option_labels[RESERVATION_ID] = reservation.id
                if not required_of_offerings or _meets_all(option_labels, required_of_offerings):
                    yield LaunchOption(pool_index, instance_type, offering, variant, reservation), option_labels


def list_offerings(instance_type: InstanceType) -> list[tuple[Offering, CapacityReservation | None]]:
    """Return the type's offerings, and one for each of its reservations."""
    offerings: list[tuple[Offering, CapacityReservation | None]] = [
        (offering, None) for offering in instance_type.offerings
    ]
    for reservation in instance_type.reservations:
        offerings.append((Offering(reservation.zone, RESERVED, 0.0, reservation.available > 0), reservation))
    return offerings


def _list_offering_keys(pool: Pool) -> set[str]:
    """Return the label keys, besides the zone and the capacity type, whose value depends on the offering."""
    keys: set[str] = set()
    for instance_type in pool.instance_types:
        keys.update(*instance_type.zone_labels.values())
        if instance_type.reservations:
            keys.add(RESERVATION_ID)
    return keys


def _meets_all(labels: Labels, required: Mapping[str, ValueSet]) -> bool:
    return all(labels.get(key) in allowed for key, allowed in required.items())
