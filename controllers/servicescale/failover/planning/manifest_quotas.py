"""Reads ResourceQuotas from manifests, and works out the usage that the quota controller would record in them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nodepack import Workload as PodGroup
from servicescale.api.keys import Key
from servicescale.cluster.convert.admission import ClaimRequest
from servicescale.cluster.convert.references import References
from servicescale.cluster.manifest_index import parse_controller
from servicescale.cluster.well_known import FINISHED_PHASES
from servicescale.failover.planning.manifest_objects import select_kind
from servicescale.failover.planning.next_pod import NextPod
from servicescale.failover.planning.quota_usage import PodCountChange, compute_usage_change
from servicescale.failover.planning.quotas import POD_OBJECTS, Quota, compute_claim_charge
from servicescale.manifests.reader import Manifest
from servicescale.runtime import resources
from servicescale.workloads.refs import WorkloadRef


def read_quotas(
    manifests: Sequence[Manifest],
    existing: Sequence[PodGroup],
    next_pods: Mapping[WorkloadRef, NextPod],
    references: References,
) -> list[Quota]:
    """An amount that a quota's status lacks is added up from the pods and claims of its namespace."""
    quotas: dict[Key, Quota] = {}
    for manifest in select_kind(manifests, resources.RESOURCE_QUOTAS):
        with manifest.fields():
            if quota := Quota.parse(manifest.raw):
                quotas[quota.key] = quota
    incomplete = [quota for quota in quotas.values() if quota.hard.keys() - (quota.used or {}).keys()]
    if not incomplete:
        return list(quotas.values())

    pods = _list_pods_as_changes(existing, next_pods)
    claims = _read_claims(manifests)
    finished_pods = _count_finished_pods(manifests)
    for quota in incomplete:
        namespace = quota.key.namespace
        usage = Counter({POD_OBJECTS: finished_pods[namespace]})
        for change in pods[namespace]:
            usage.update(compute_usage_change(quota, change, references))
        for claim in filter(quota.covers_claim, claims[namespace].values()):
            usage.update(compute_claim_charge(claim, references.default_storage_class))
        quotas[quota.key] = replace(quota, used={**usage, **(quota.used or {})})
    return list(quotas.values())


def _list_pods_as_changes(
    existing: Sequence[PodGroup], next_pods: Mapping[WorkloadRef, NextPod]
) -> defaultdict[str, list[PodCountChange]]:
    """Return, by namespace, the changes that would create these pods from nothing."""
    changes: defaultdict[str, list[PodCountChange]] = defaultdict(list)
    counts: Counter[WorkloadRef] = Counter()
    for group in existing:
        next_pod = next_pods[group.key]._replace(pod=group.pod)
        changes[group.pod.namespace].append(PodCountChange(group.key, next_pod, counts[group.key], group.count))
        counts[group.key] += group.count
    return changes


def _read_claims(manifests: Sequence[Manifest]) -> defaultdict[str, dict[str, ClaimRequest]]:
    """Return the claims by namespace and name. The claim of an ephemeral volume is counted with its pod instead."""
    claims: defaultdict[str, dict[str, ClaimRequest]] = defaultdict(dict)
    for manifest in select_kind(manifests, resources.PVCS):
        with manifest.fields() as fields:
            controller = parse_controller(fields["metadata"])
            if controller is None or controller.kind != "Pod":
                claim = ClaimRequest.parse(fields)
                claims[fields["metadata"].string("namespace", "default")][claim.name] = claim
    return claims


def _count_finished_pods(manifests: Sequence[Manifest]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for manifest in select_kind(manifests, resources.PODS):
        with manifest.fields() as fields:
            if fields["status"].string("phase") in FINISHED_PHASES:
                counts[fields["metadata"].string("namespace", "default")] += 1
    return counts
