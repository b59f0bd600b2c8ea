"""The launch choices of each new node: the cheapest that holds its pods, and the others that would do as well."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from nodepack._binpack.purchase import PlannedNode
from nodepack._scheduling.arrays import Floats, Ints, Mask
from nodepack._scheduling.label_index import NO_VALUE, TopologyScope
from nodepack._scheduling.launch_options import LaunchOptions
from nodepack.plan import Choice

# Karpenter's `MaxInstanceTypes`: how many it puts in one EC2 fleet request.
_MAX_INSTANCE_TYPES = 60


class LaunchChoiceFinder:
    """A choice must keep its node in the planned domain of every one of `scopes`. Masks are (options,)."""

    def __init__(
        self, options: LaunchOptions, nodes: Iterable[PlannedNode], scopes: Iterable[TopologyScope], headroom: Floats
    ) -> None:
        self._options = options
        self._domain_codes = [options.label_index.get_domains(scope).codes for scope in scopes]
        node_counts = Counter(int(options.pool[node.option]) for node in nodes)
        # Each node gets an equal part of what the limits leave, so that any mix of choices stays within the limits.
        self._headroom_per_node = {pool: np.maximum(headroom[pool], 0) / count for pool, count in node_counts.items()}
        self._by_price = np.argsort(options.price, kind="stable")
        self._choice_cache: dict[int, Choice] = {}
        self._result_cache: dict[object, tuple[int, tuple[Choice, ...]]] = {}

    def find_choices(self, node: PlannedNode) -> tuple[int, tuple[Choice, ...]]:
        """Return the option to launch, and all the choices, beginning with that option's."""
        key = (node.option, node.load.tobytes(), frozenset(node.allowed))
        if key not in self._result_cache:
            options = self._find_options(node).tolist()
            choices = [self._choice_cache.get(option) or self._build_choice(option) for option in options]
            self._result_cache[key] = (options[0], tuple(choices))
        return self._result_cache[key]

    def _build_choice(self, option: int) -> Choice:
        row = self._options.rows[option]
        choice = Choice(row.instance_type.name, row.offering.zone, row.offering.capacity_type, row.offering.price)
        self._choice_cache[option] = choice
        return choice

    def _find_options(self, node: PlannedNode) -> Ints:
        options = self._options
        planned = node.option
        pool = int(options.pool[planned])
        substitutes = node.find_substitutes(options)
        # A valid option also keeps the rest of the plan valid: other pods' topology rules, and the pool's limits.
        valid = substitutes.copy()
        for codes in self._domain_codes:
            valid &= codes == codes[planned]
        if options.limit_names:
            max_usage = options.limit_usage[planned] + self._headroom_per_node[pool]
            valid &= (options.limit_usage <= max_usage).all(axis=1)
        # The load counts a shared volume once a pod, so it can overstate what the planned option must hold.
        valid[planned] = True

        ordinary = self._drop_special_types(valid)
        by_price = self._sort_by_price(ordinary)
        # Of equal prices the first wins: a special type is launched only if it costs less than every ordinary type.
        contenders = [planned] if ordinary[planned] else []
        contenders += [by_price[0], planned, self._sort_by_price(valid)[0]]
        best = min(contenders, key=lambda option: options.price[option])
        kept = ordinary & self._find_cheapest_types(by_price)
        kept |= self._find_extras_for_min_values(pool, ordinary, kept)
        kept |= self._find_extras_for_min_values(pool, valid, kept)
        kept |= self._find_extras_for_min_values(pool, substitutes, kept)
        kept[best] = False
        return np.concatenate([[best], self._sort_by_price(kept)])

    def _drop_special_types(self, among: Mask) -> Mask:
        """Leave out accelerators and then bare metal, where other options remain. Both are scarce and slow to start."""
        for is_special in (self._options.has_accelerator, self._options.is_metal):
            ordinary = among & ~is_special
            if ordinary.any():
                among = ordinary
        return among

    def _sort_by_price(self, mask: Mask) -> Ints:
        return self._by_price[mask[self._by_price]]

    def _find_cheapest_types(self, by_price: Ints) -> Mask:
        """Return all options of the first `_MAX_INSTANCE_TYPES` types that occur among the options `by_price`."""
        types = self._options.type[by_price]
        _, first_positions = np.unique(types, return_index=True)
        # Indexed by type. There are no more types than options.
        is_kept_type = np.zeros(len(self._options.type), dtype=np.bool_)
        is_kept_type[types[np.sort(first_positions)[:_MAX_INSTANCE_TYPES]]] = True
        return is_kept_type[self._options.type]

    def _find_extras_for_min_values(self, pool: int, among: Mask, kept: Mask) -> Mask:
        """Return the cheapest further options that `kept` needs to meet the pool's `minValues`."""
        extras = np.zeros_like(kept)
        for requirement in self._options.min_values.get(pool, ()):
            codes = self._options.label_index.get_column(requirement.key).codes
            values = set(codes[kept | extras].tolist()) - {NO_VALUE}
            for option in self._sort_by_price(among).tolist():
                if len(values) >= requirement.min_values:
                    break
                if codes[option] != NO_VALUE and codes[option] not in values:
                    extras[option] = True
                    values.add(codes[option])
        return extras
