"""Whether a LimitRange refuses a new pod, or the claims that come with it."""

from collections import Counter
from collections.abc import Iterable, Sequence

from nodepack import format_quantity
from nodepack.quantity import MEMORY
from servicescale.cluster.convert.admission import ClaimRequest, ContainerAmounts
from servicescale.failover.planning.next_pod import NextPod
from servicescale.sizing.limit_ranges import CLAIM, CONTAINER, POD, LimitRange

_STORAGE = "storage"


def explain_refusal(limit_range: LimitRange, next_pod: NextPod, new_claims: Sequence[ClaimRequest]) -> str | None:
    """`next_pod` must have the namespace's defaults."""
    for rule in limit_range.rules:
        for amounts in _list_amounts(next_pod, new_claims, rule.bounded_type):
            request = amounts.requests.get(rule.resource, 0)
            limit = amounts.limits.get(rule.resource)
            # Only a default can put a container's limit below its request, and it makes the pod invalid.
            is_invalid = rule.bounded_type == CONTAINER and limit is not None and limit < request
            if is_invalid or not rule.allows(request, limit):
                stated = _describe_amounts(rule.resource, request, limit)
                return f"LimitRange {limit_range.key} refuses a {rule.bounded_type} with {stated}"
    return None


def group_by_namespace(limit_ranges: Iterable[LimitRange]) -> dict[str, list[LimitRange]]:
    grouped: dict[str, list[LimitRange]] = {}
    for limit_range in limit_ranges:
        grouped.setdefault(limit_range.key.namespace, []).append(limit_range)
    return grouped


def _list_amounts(next_pod: NextPod, new_claims: Sequence[ClaimRequest], bounded_type: str) -> list[ContainerAmounts]:
    profile = next_pod.profile
    if bounded_type == CONTAINER:
        # A pod that exists has the defaults of the day when it was created.
        return list(next_pod.template_containers or profile.containers)
    if bounded_type == POD:
        requests = Counter(next_pod.pod.requests) - Counter(profile.overhead)
        return [ContainerAmounts(requests, next_pod.limits)]
    if bounded_type == CLAIM:
        sizes = [{_STORAGE: claim.storage} for claim in new_claims]
        return [ContainerAmounts(size, size) for size in sizes]
    return []


def _describe_amounts(resource: str, request: int, limit: int | None) -> str:
    if resource == _STORAGE:
        return f"a storage request of {format_quantity(MEMORY, request)}"
    stated_limit = "no limit" if limit is None else f"a limit of {format_quantity(resource, limit)}"
    return f"a {resource} request of {format_quantity(resource, request)} and {stated_limit}"
