"""The planner's input, from manifests: a dump of a cluster, what Git holds, or a mix of the two."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from nodepack import InstanceType
from nodepack import Workload as PodGroup
from servicescale.api.failover import Failover
from servicescale.api.keys import Key
from servicescale.api.scale import ServiceScale
from servicescale.catalog.builtin import build_default_pools
from servicescale.cluster.convert.admission import AdmissionProfile, ContainerDefaults
from servicescale.cluster.convert.pods import is_bound_unready
from servicescale.cluster.convert.resources import compute_limits
from servicescale.cluster.deletion_cost import UNRANKED, DeletionRank, DeletionRanks, parse_rank
from servicescale.cluster.manifest_index import ManifestIndex
from servicescale.cluster.manifest_nodes import read_namespaces
from servicescale.cluster.scale_down import StuckPods, is_overdue
from servicescale.cluster.snapshot import Snapshot, build_snapshot
from servicescale.cluster.well_known import POD_DELETION_COST
from servicescale.failover.planning import manifest_objects, manifest_quotas
from servicescale.failover.planning.lost_nodes import read_unready_nodes
from servicescale.failover.planning.next_pod import NextPod, PodSizeCount
from servicescale.failover.planning.placement import add_spare_nodes, place_pods
from servicescale.failover.planning.size_limit import refuse_oversized_raise
from servicescale.failover.planning.snapshot import CapacitySnapshot, PlanInput
from servicescale.failover.planning.start_times import read_slowest_starts
from servicescale.failover.services import build_service_snapshot, complete_namespace_labels, find_governing_scales
from servicescale.intents.resolution import drop_expired, resolve, resolve_baseline
from servicescale.manifests.reader import Manifest
from servicescale.sizing.matching import RecommendedRequests
from servicescale.workloads.refs import WorkloadRef


def build_plan_input(
    manifests: Sequence[Manifest], failover: Failover, instance_types: Sequence[InstanceType], now: datetime
) -> PlanInput:
    """Pods that the manifests ask for and do not show on a node are placed first, on new nodes if need be."""
    index = ManifestIndex(manifests)
    manifest_objects.check_node_pools(manifests)
    minimums = manifest_objects.read_autoscaler_minimums(manifests)
    scales = manifest_objects.read_scales(manifests, index, minimums)
    namespaces = complete_namespace_labels(scales, read_namespaces(index))
    services = build_service_snapshot(failover, scales, namespaces, manifest_objects.read_autoscalers(manifests))
    refuse_oversized_raise(failover, services)
    counts = _find_autoscaled_counts(index, minimums) | _resolve_counts(scales, now)
    snapshot = build_snapshot(index, instance_types, counts)
    # The order of the nodes breaks ties. A cluster lists them by name, and files must give the same plan.
    cluster = replace(snapshot.cluster, nodes=sorted(snapshot.cluster.nodes, key=lambda node: node.name))
    notes = list(snapshot.warnings)
    if not cluster.nodes and not snapshot.has_node_pools:
        notes.append("there is no Node and no NodePool, so the built-in pools are used, which have no limit")
        cluster = replace(cluster, pools=build_default_pools(instance_types))
    defaults = manifest_objects.read_container_defaults(manifests)
    templates = _read_templates(snapshot, defaults)
    cluster, pending = place_pods([_admit(group, snapshot, templates) for group in snapshot.pending], cluster)
    cluster = add_spare_nodes(cluster)

    existing = [*(group for node in cluster.nodes for group in node.pods), *pending]
    next_pods = _merge_next_pods(_read_samples(index, snapshot, existing, defaults), templates)
    quotas = manifest_quotas.read_quotas(manifests, existing, next_pods, snapshot.references)
    recommended = RecommendedRequests.from_scales(manifest_objects.read_vertical_scales(manifests))
    sizes = _read_pod_sizes(index, snapshot, templates, {quota.key.namespace for quota in quotas})
    for workload in {WorkloadRef.of_target(scale) for scale in scales} & next_pods.keys():
        next_pod = next_pods[workload].with_existing_sizes(sizes.get(workload, ()))
        next_pods[workload] = next_pod.apply_recommendation(workload, recommended)
    grace_ends = _list_grace_ends(index, snapshot)
    capacity = CapacitySnapshot(
        cluster=cluster,
        pending=pending,
        stuck_terminating={pods for pods, end in grace_ends if is_overdue(end, now)},
        grace_ends=dict(grace_ends),
        unready_nodes=read_unready_nodes(index),
        unready_pods=snapshot.unready_pods,
        slowest_starts=read_slowest_starts(index, snapshot),
        next_pods=next_pods,
        quotas=quotas,
        limit_ranges=manifest_objects.read_limit_ranges(manifests),
        unknown_counts=_find_unknown_counts(scales, index),
        references=snapshot.references,
        pdbs=manifest_objects.read_pdbs(manifests),
        deletion_ranks=_read_deletion_ranks(index, snapshot) if failover.status.shed_steering else {},
    )
    return PlanInput(failover, services, capacity, notes)


def _resolve_counts(scales: Sequence[ServiceScale], now: datetime) -> dict[WorkloadRef, int]:
    """Return the count that the scale controller would give each workload."""
    counts = {}
    for workload, scale in find_governing_scales(scales).items():
        count = resolve(drop_expired(scale.spec.intents, now)).replicas
        if count is not None and not scale.spec.suspend:
            counts[workload] = count
    return counts


def _find_autoscaled_counts(index: ManifestIndex, minimums: Mapping[WorkloadRef, int]) -> dict[WorkloadRef, int]:
    """Return the count of each workload that states none and has an autoscaler."""
    uncounted = [ref for ref, workload in index.workloads.items() if workload.replicas is None]
    return {ref: minimums[ref] for ref in uncounted if ref in minimums}


def _find_unknown_counts(scales: Sequence[ServiceScale], index: ManifestIndex) -> set[Key]:
    unknown = set()
    for workload, scale in find_governing_scales(scales).items():
        if workload in index.workloads and resolve_baseline(scale.spec.intents) is None:
            unknown.add(scale.metadata.key)
    return unknown


def _list_grace_ends(index: ManifestIndex, snapshot: Snapshot) -> list[tuple[StuckPods, datetime]]:
    """Return an entry for each terminating pod, the earliest first."""
    ends = []
    for key, manifest in index.select("Pod"):
        if key not in snapshot.terminating_pods:
            continue
        with manifest.fields() as fields:
            if deleted := fields["metadata"].time("deletionTimestamp"):
                ends.append((StuckPods(fields["spec"].string("nodeName"), snapshot.terminating_pods[key]), deleted))
    return sorted(ends, key=lambda entry: entry[1])


def _read_deletion_ranks(index: ManifestIndex, snapshot: Snapshot) -> DeletionRanks:
    ranks: dict[WorkloadRef, dict[str, list[DeletionRank]]] = {}
    for key, manifest in index.select("Pod"):
        parsed = snapshot.pods.get(key)
        if parsed is None or parsed.pod.terminating:
            continue
        with manifest.fields() as fields:
            annotations = fields["metadata"]["annotations"]
            cost = annotations.string(POD_DELETION_COST) if POD_DELETION_COST in annotations else None
            rank = parse_rank(cost, is_ready=not is_bound_unready(fields))
            if rank is not UNRANKED:
                node_name = fields["spec"].string("nodeName")
                ranks.setdefault(parsed.workload_ref, {}).setdefault(node_name, []).append(rank)
    return ranks


def _read_templates(snapshot: Snapshot, defaults: Mapping[str, ContainerDefaults]) -> dict[WorkloadRef, NextPod]:
    """Return the pod of each template, with the default PriorityClass and the defaults of LimitRanges."""
    next_pods = {}
    for workload, template in snapshot.templates.items():
        with template.source.fields() as fields:
            next_pod = NextPod.of_workload(workload, fields, template.pod, template.limits)
        if not next_pod.profile.priority_class:
            profile = replace(next_pod.profile, priority_class=snapshot.references.default_priority_class)
            next_pod = next_pod._replace(profile=profile)
        next_pods[workload] = next_pod.apply_defaults(defaults.get(workload.key.namespace))
    return next_pods


def _admit(group: PodGroup, snapshot: Snapshot, templates: Mapping[WorkloadRef, NextPod]) -> PodGroup:
    """Give pods that come from a template the requests that admission would."""
    if group.key not in templates or group.pod.requests != snapshot.templates[group.key].pod.requests:
        return group
    return replace(group, pod=replace(group.pod, requests=templates[group.key].pod.requests))


def _read_samples(
    index: ManifestIndex, snapshot: Snapshot, existing: Sequence[PodGroup], defaults: Mapping[str, ContainerDefaults]
) -> dict[WorkloadRef, NextPod]:
    """Return one of the existing pods of each workload."""
    pod_manifests = dict(index.select("Pod"))
    last_pods = {group.key: group.pod for group in existing}
    samples = {}
    for workload, pod in last_pods.items():
        sample = NextPod(replace(pod, terminating=False), limits={})
        if key := snapshot.sample_pods.get(workload):
            with pod_manifests[key].fields() as fields:
                sample = NextPod(sample.pod, compute_limits(fields), AdmissionProfile.of_pod(fields))
            sample = sample._replace(existing=sample)
        samples[workload] = sample.apply_defaults(defaults.get(pod.namespace))
    return samples


def _read_pod_sizes(
    index: ManifestIndex, snapshot: Snapshot, templates: Mapping[WorkloadRef, NextPod], namespaces: Collection[str]
) -> Mapping[WorkloadRef, Sequence[PodSizeCount]]:
    """Return the pods of each workload in these namespaces. Those that the files do not show are like the template."""
    sizes = defaultdict[WorkloadRef, list[PodSizeCount]](list)
    for key, manifest in index.select("Pod"):
        if key.namespace in namespaces and (parsed := snapshot.pods.get(key)):
            with manifest.fields() as fields:
                size = NextPod(parsed.pod, compute_limits(fields), AdmissionProfile.of_pod(fields))
            sizes[parsed.workload_ref].append(PodSizeCount(size, 1))
    for workload, shown in sizes.items():
        if missing := snapshot.missing_pods.get(workload):
            shown.append(PodSizeCount(templates[workload], missing))
    return sizes


def _merge_next_pods(
    samples: Mapping[WorkloadRef, NextPod], templates: Mapping[WorkloadRef, NextPod]
) -> dict[WorkloadRef, NextPod]:
    """A pod has been through admission, but in a rollout and in Git the template is newer. Take the larger amounts."""
    next_pods = dict(samples)
    for workload, template in templates.items():
        sample = samples.get(workload, template)
        profile = template.profile
        if sample.profile.containers:
            priority_class = profile.priority_class or sample.profile.priority_class
            overhead = sample.profile.overhead
            containers = sample.profile.containers
            profile = replace(profile, has_finalizers=profile.has_finalizers or sample.profile.has_finalizers)
            profile = replace(profile, containers=containers, overhead=overhead, priority_class=priority_class)
        existing = sample.existing or template
        next_pods[workload] = template.grow_to(sample)._replace(profile=profile, existing=existing)
    return next_pods
