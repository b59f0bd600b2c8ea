"""How a change in a workload's count changes the usage of a quota."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nodepack import Resources
from servicescale.cluster.convert.admission import ClaimRequest
from servicescale.cluster.convert.references import References
from servicescale.failover.planning.next_pod import NextPod, PodSizeCount
from servicescale.failover.planning.quotas import POD_OBJECTS, Quota, compute_claim_charge, compute_pod_charge
from servicescale.workloads.refs import WorkloadRef


class PodCountChange(NamedTuple):
    workload: WorkloadRef
    next_pod: NextPod
    existing: int
    added: int
    """Negative if pods are deleted."""


def compute_usage_change(quota: Quota, change: PodCountChange, references: References) -> Counter[str]:
    """Return what the pods, and the volume claims that come with them, add to the usage of a quota."""
    next_pod = change.next_pod
    if change.added < 0 and next_pod.existing_sizes:
        return _compute_least_freed(quota, change, references)
    if change.added < 0 and next_pod.existing:
        # A deleted pod gives back what it holds, whatever its successor would get.
        next_pod = next_pod.existing
    usage: Counter[str] = Counter()
    if quota.covers_pod(next_pod.pod, next_pod.profile):
        charge = compute_pod_charge(next_pod.pod.requests, next_pod.limits, next_pod.profile.overhead)
        if _may_outlive_deletion(change):
            del charge[POD_OBJECTS]
        usage.update(_multiply(charge, change.added))
    for claim, count in count_new_claims(change, references):
        if count and quota.covers_claim(claim):
            usage.update(_multiply(compute_claim_charge(claim, references.default_storage_class), count))
    return usage


def _compute_least_freed(quota: Quota, change: PodCountChange, references: References) -> Counter[str]:
    """Which pods a workload deletes is not known, so for each amount they are taken to be those that hold least."""
    next_pod = change.next_pod
    sizes = list(next_pod.existing_sizes)
    # A plan at the peak has more pods than exist.
    assumed = max(change.existing, -change.added) - sum(pods for _, pods in sizes)
    if assumed > 0:
        sizes.append(PodSizeCount(next_pod._replace(existing_sizes=()), assumed))
    held = []
    for size, pods in sizes:
        held.append((-compute_usage_change(quota, change._replace(next_pod=size, added=-1), references), pods))
    usage: Counter[str] = Counter()
    for name in {name for charge, _ in held for name in charge}:
        remaining = -change.added
        for amount, pods in sorted((charge[name], pods) for charge, pods in held):
            deleted = min(pods, remaining)
            usage[name] -= amount * deleted
            remaining -= deleted
    return usage


def describe_refusals(quota: Quota, changes: Sequence[PodCountChange], references: References) -> Iterator[str]:
    """Return why a quota would refuse some of the changes in its namespace, if it would."""
    total: Counter[str] = Counter()
    # A quota that is already exceeded refuses only the objects that ask for that resource.
    requested: set[str] = set()
    for change in changes:
        usage = compute_usage_change(quota, change, references)
        total.update(usage)
        if change.added > 0:
            requested.update(usage)
            if problem := describe_unspecified(quota, change):
                yield problem
    yield from quota.describe_excesses({name: total[name] for name in requested})


def describe_unspecified(quota: Quota, change: PodCountChange) -> str | None:
    """Return why a quota refuses every new pod of a workload, however much room the quota has."""
    profile = change.next_pod.profile
    unspecified = quota.list_unspecified(profile)
    if not unspecified or not quota.covers_pod(change.next_pod.pod, profile):
        return None
    return f"ResourceQuota {quota.key} requires {', '.join(unspecified)} of each container of {change.workload.key}"


def _may_outlive_deletion(change: PodCountChange) -> bool:
    """A pod with a finalizer stops, but its object and its ephemeral claims stay until someone else removes that."""
    return change.added < 0 and change.next_pod.profile.has_finalizers


def count_new_claims(change: PodCountChange, references: References) -> Iterator[tuple[ClaimRequest, int]]:
    """A StatefulSet keeps the claims of the pods that it deletes, and a pod that comes back uses them again."""
    profile = change.next_pod.profile
    if not _may_outlive_deletion(change):
        for claim in profile.ephemeral_claims:
            yield claim, change.added
    key = change.workload.key
    first_new = profile.first_ordinal + change.existing
    ordinals = range(first_new, first_new + change.added)
    for claim in profile.claim_templates:
        names = (f"{claim.name}-{key.name}-{ordinal}" for ordinal in ordinals)
        yield claim, len([name for name in names if not references.has_claim(key.namespace, name)])


def _multiply(charge: Resources, count: int) -> dict[str, int]:
    return {name: amount * count for name, amount in charge.items()}
