"""What whoever removes the nodes that `failover size` names should know first."""

from collections import Counter
from collections.abc import Iterator, Mapping

from servicescale.api.wording import pluralize
from servicescale.failover import policy
from servicescale.failover.planning.demand import FailoverDemand

# Of the nodes or services that a note is about.
_MAX_NAMED = 5


def describe_missing_pods(demand: FailoverDemand) -> Iterator[str]:
    """Name the services that run fewer pods than they may need, since the nodes for the rest look spare."""
    below_peak: Counter[str] = Counter()
    capped: Counter[str] = Counter()
    uncreated: Counter[str] = Counter()
    for workload, scale in demand.governing.items():
        if demand.find_stuck_reason(scale):
            continue
        name = str(scale.metadata.key)
        normal_count = policy.find_normal_count(scale) or 0
        count = demand.resolve_with(scale, None).replicas or 0
        below_peak[name] = policy.find_peak(scale) - max(normal_count, count)
        capped[name] = normal_count - count
        uncreated[name] = demand.count_uncreated(workload, count) - demand.scheduled.count_lost(workload)
    yield from _describe_shortfall(+below_peak, "that the peak adds; use --at peak")
    yield from _describe_shortfall(+capped, "that an intent holds back")
    yield from _describe_shortfall(+uncreated, "yet to be created")


def _describe_shortfall(missing: Counter[str], cause: str) -> Iterator[str]:
    if not missing:
        return
    names = ", ".join(name for name, _ in missing.most_common(_MAX_NAMED))
    if len(missing) > _MAX_NAMED:
        names += f" and {len(missing) - _MAX_NAMED} more"
    yield f"{names}: the normal day lacks {pluralize(missing.total(), 'pod')} {cause}"


def describe_required_nodes(reasons: Mapping[str, str]) -> Iterator[str]:
    for name in sorted(reasons)[:_MAX_NAMED]:
        yield f"{name} is always kept, because {reasons[name]}"
    if len(reasons) > _MAX_NAMED:
        yield f"in all, {len(reasons)} nodes are always kept"
