"""Dividing a whole number in proportion to weights."""

from collections.abc import Mapping


def divide(total: int, weights: Mapping[str, int], minimums: Mapping[str, int] | None = None) -> dict[str, int]:
    """Return each name's part, by the largest remainder method. A tie goes to the larger weight, then the first name.

    No part is below its minimum or above its weight. So `total` must lie between the sum of the minimums and the sum
    of the weights, and no minimum may be above its weight. Parts of zero are left out.
    """
    minimums = {name: minimum for name, minimum in (minimums or {}).items() if minimum}
    parts: dict[str, int] = {}
    remaining = {name: weight for name, weight in weights.items() if weight}
    while below := _list_below_minimum(total, remaining, minimums):
        for name in below:
            parts[name] = minimums.pop(name)
            total -= parts[name]
            del remaining[name]

    weight_sum = sum(remaining.values())
    ranking = []
    unassigned = total
    for name, weight in remaining.items():
        parts[name], remainder = divmod(total * weight, weight_sum)
        unassigned -= parts[name]
        ranking.append((-remainder, -weight, name))
    for _, _, name in sorted(ranking)[:unassigned]:
        parts[name] += 1
    return {name: part for name, part in parts.items() if part}


def _list_below_minimum(total: int, weights: Mapping[str, int], minimums: Mapping[str, int]) -> list[str]:
    weight_sum = sum(weights.values())
    return [name for name, minimum in minimums.items() if total * weights[name] < minimum * weight_sum]
