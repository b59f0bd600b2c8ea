"""The checks. To add one, write a generator of diagnoses and list it in CHECKS."""

from collections import defaultdict
from collections.abc import AsyncIterator

from servicescale.api import times
from servicescale.api.conditions import CONTESTED, STALLED, Condition, Status
from servicescale.api.errors import INSTALL_CRDS
from servicescale.api.keys import Key
from servicescale.api.model import API_VERSION, GROUP
from servicescale.api.scale import FAILOVER_PREFIX, ServiceScale
from servicescale.api.scale_reasons import ScaleReason
from servicescale.api.served_kinds import KINDS
from servicescale.api.wording import pluralize
from servicescale.handover.annotations import HANDOVER, HandoverDirection
from servicescale.handover.scalers import SCALER_RESOURCES, Scaler
from servicescale.handover.trial import has_observer_status
from servicescale.intents.resolution import drop_expired
from servicescale.intents.schedules import find_schedule_name
from servicescale.operations import leaders
from servicescale.operations.doctor.flux import check_flux_takeovers
from servicescale.operations.doctor.inventory import Diagnosis, Inventory
from servicescale.operations.doctor.pdbs import check_impossible_pdbs, check_overlapping_pdbs
from servicescale.operations.doctor.runner import Check
from servicescale.operations.doctor.skipped_objects import check_skipped_objects
from servicescale.operations.failover.incident import describe_activation_in_git
from servicescale.runtime.resources import (
    DEPLOYMENTS,
    FAILOVERS,
    FEDERATED_SERVICES,
    REPLICA_SETS,
    SCALE_SCHEDULES,
    SERVICE_DEPLOYMENTS,
    SERVICE_SCALES,
    VERTICAL_SCALES,
    Resource,
)
from servicescale.workloads.refs import WorkloadRef
from servicescale.workloads.replicasets import DESIRED_REPLICAS, ReplicaSet, find_wedged
from servicescale.workloads.workload import ScalableWorkload

_RESOURCES_BY_GROUP = {
    "scale": SERVICE_SCALES,
    "deployment": SERVICE_DEPLOYMENTS,
    "failover": FAILOVERS,
    "schedule": SCALE_SCHEDULES,
    "vertical": VERTICAL_SCALES,
    "federation": FEDERATED_SERVICES,
}
# A contest has its own check, and a user asked for the other two.
_IGNORED_STALL_REASONS = (ScaleReason.CONTESTED, ScaleReason.SUSPENDED, ScaleReason.OBSERVING)


async def check_crds(inventory: Inventory) -> AsyncIterator[Diagnosis]:
    served = {entry["name"] for entry in await inventory.api.discover(API_VERSION)}
    missing = [f"{kind.plural}.{GROUP}" for kind in KINDS if kind.plural not in served]
    if missing:
        noun = "CRD" if len(missing) == 1 else "CRDs"
        yield Diagnosis("MissingCRD", "The cluster", f"it lacks the {noun} {', '.join(missing)}", INSTALL_CRDS)


async def check_leaders(inventory: Inventory) -> AsyncIterator[Diagnosis]:
    led_groups = await leaders.read_led_groups(inventory.api)
    for group, resource in _RESOURCES_BY_GROUP.items():
        if group in led_groups:
            continue
        # Every installation needs the scale group. The other groups are needed once they have objects.
        if resource is SERVICE_SCALES or await inventory.list_objects(resource):
            yield Diagnosis(
                "MissingLeader",
                f"The {group} controller",
                f"it has no leader, so no {resource.kind} is acted on (unless it runs with --no-leader-election)",
                f"{leaders.START_CONTROLLER_ADVICE};"
                " if it runs, its /readyz and its log name any permission that it lacks",
            )


async def check_replica_sets(inventory: Inventory) -> AsyncIterator[Diagnosis]:
    deployments = [ScalableWorkload.parse(DEPLOYMENTS, raw) for raw in await inventory.list_objects(DEPLOYMENTS)]
    replica_sets_by_owner = defaultdict[str, list[ReplicaSet]](list)
    for raw in await inventory.list_objects(REPLICA_SETS):
        if replica_set := ReplicaSet.parse(raw):
            replica_sets_by_owner[replica_set.owner_uid].append(replica_set)
    for deployment in deployments:
        wedged = find_wedged(deployment, replica_sets_by_owner[deployment.uid])
        if wedged is None:
            continue
        # The two lists are not one snapshot, and a Deployment that was scaled between them looks wedged too.
        latest = await inventory.api.find(DEPLOYMENTS, deployment.key)
        if latest and latest["metadata"]["generation"] == deployment.generation:
            yield Diagnosis(
                "WedgedReplicaSet",
                f"ReplicaSet {wedged.key}",
                f"it is wedged: its desired-replicas annotation says {wedged.desired} and not {wedged.replicas},"
                f" so Deployment {deployment.key.name} cannot roll out",
                f"`kubectl annotate replicaset {wedged.key.name} -n {wedged.key.namespace} --overwrite"
                f" {DESIRED_REPLICAS}={wedged.replicas}`, or run the controllers with --heal-replicasets all",
            )


async def check_contested_scales(inventory: Inventory) -> AsyncIterator[Diagnosis]:
    for scale in await inventory.list_scales():
        contested = scale.status.find_condition(CONTESTED)
        # `check_autoscalers` finds an autoscaler on the workload, even when no controller is running.
        if contested and contested.status == "True" and contested.reason != ScaleReason.AUTOSCALER_ON_WORKLOAD:
            yield _diagnose_contest(scale, contested)


def _diagnose_contest(scale: ServiceScale, contested: Condition) -> Diagnosis:
    key = scale.metadata.key
    target = scale.spec.target_ref
    writes = scale.status.foreign_writes
    if contested.reason == ScaleReason.FOREIGN_WRITES and writes:
        problem = f"replicas of {target} was overwritten {pluralize(writes.count, 'time')}, last by {writes.manager}"
        fix = (
            "remove replicas from its manifest or have the tool ignore it"
            f" (`servicescale adopt {target} -n {key.namespace} --emit DIR` writes the settings),"
            f" and set the count with `servicescale intent set {key.name} deployment -n {key.namespace}`"
        )
    elif contested.reason == ScaleReason.MULTIPLE_AUTOSCALERS:
        problem = "several HorizontalPodAutoscalers target it, and Kubernetes disables HPAs that select the same pods"
        fix = (
            "put their metrics in one HPA, which takes the largest count, or have the other scaler write its own"
            f" intent at priority 200; `servicescale explain {key.name} -n {key.namespace}` names the HPAs"
        )
    else:
        problem = contested.message
        fix = f"remove that cause; see `{_build_describe_command(SERVICE_SCALES, key)}`"
    return Diagnosis(CONTESTED, f"ServiceScale {key}", f"it is contested: {problem}", fix)


async def check_autoscalers(inventory: Inventory) -> AsyncIterator[Diagnosis]:
    governing_scales = await inventory.read_governing_scales()
    scales = {WorkloadRef.of_scale(scale.metadata.key): scale for scale in await inventory.list_scales()}
    mode = await leaders.read_scale_mode(inventory.api)
    for resource in SCALER_RESOURCES:
        for raw in await inventory.list_objects(resource):
            scaler = Scaler(resource, raw)
            target = scaler.target
            subject = f"{resource.kind} {scaler.key}"
            # During a trial, the workload is where an autoscaler belongs.
            if target in governing_scales and not _is_on_trial(governing_scales[target], mode):
                yield Diagnosis(
                    ScaleReason.AUTOSCALER_ON_WORKLOAD,
                    subject,
                    f"it still targets {target.kind}/{target.key.name} directly, and contests its ServiceScale",
                    f"`{_build_adopt_command(target)}` repoints it; add --emit DIR if it is in Git or a chart",
                )
            elif target in scales and _is_on_trial(scales[target], mode):
                yield Diagnosis(
                    "AutoscalerWithoutEffect",
                    subject,
                    f"it targets ServiceScale {target.key.name}, whose controller only observes, so it scales nothing",
                    f"`servicescale release {target.key.name} -n {target.key.namespace}` points it back;"
                    " or run the controllers without --observe",
                )
            elif target == WorkloadRef.of_scale(target.key) and target not in scales:
                yield Diagnosis(
                    "AutoscalerWithoutTarget",
                    subject,
                    f"it targets ServiceScale {target.key.name}, which does not exist, so it scales nothing",
                    "adopt the workload, or point scaleTargetRef at it",
                )


def _is_on_trial(scale: ServiceScale, mode: leaders.ControllerMode | None) -> bool:
    if mode is None:
        return has_observer_status(scale)
    return mode is leaders.ControllerMode.OBSERVING


async def check_activation_in_git(inventory: Inventory) -> AsyncIterator[Diagnosis]:
    for raw in await inventory.list_objects(FAILOVERS):
        if problem := describe_activation_in_git(raw):
            fix = "remove active and incident from the manifest and apply it while in Standby; use `failover start`"
            yield Diagnosis("ActiveInGit", f"Failover {Key.of(raw)}", problem, fix)


async def check_failover_intents(inventory: Inventory) -> AsyncIterator[Diagnosis]:
    scales = await inventory.list_scales()
    owned_names = {FAILOVER_PREFIX + raw["metadata"]["name"] for raw in await inventory.list_objects(FAILOVERS)}
    for scale in scales:
        key = scale.metadata.key
        for name, intent in drop_expired(scale.spec.intents, times.now()).items():
            if name.startswith(FAILOVER_PREFIX) and name not in owned_names:
                yield Diagnosis(
                    "OrphanedFailoverIntent",
                    f"ServiceScale {key}",
                    f"it holds {name}{intent}, and no Failover exists to take that back",
                    f"`servicescale intent clear {key.name} {name} -n {key.namespace}`",
                )


async def check_schedule_intents(inventory: Inventory) -> AsyncIterator[Diagnosis]:
    for scale in await inventory.list_scales():
        key = scale.metadata.key
        for name, intent in drop_expired(scale.spec.intents, times.now()).items():
            owner = find_schedule_name(name, intent)
            if owner and Key("", owner) not in map(Key.of, await inventory.list_objects(SCALE_SCHEDULES)):
                yield Diagnosis(
                    "OrphanedScheduleIntent",
                    f"ServiceScale {key}",
                    f"it holds {name}{intent} until its window closes, though ScaleSchedule {owner} is gone",
                    f"`servicescale intent clear --all {name} -A`, or start the schedule controller",
                )


async def check_handovers(inventory: Inventory) -> AsyncIterator[Diagnosis]:
    for scale in await inventory.list_scales():
        key = scale.metadata.key
        match scale.metadata.annotations.get(HANDOVER):
            case HandoverDirection.ADOPT:
                command = _build_adopt_command(WorkloadRef.of_target(scale))
            case HandoverDirection.RELEASE:
                command = f"servicescale release {key.name} -n {key.namespace}"
            case _:
                continue
        problem = "a command was cut short and has left it suspended"
        yield Diagnosis("UnfinishedHandover", f"ServiceScale {key}", problem, f"`{command}`")


async def check_stalled_objects(inventory: Inventory) -> AsyncIterator[Diagnosis]:
    """A permission that a running controller lacks shows here."""
    for resource in _RESOURCES_BY_GROUP.values():
        for raw in await inventory.list_objects(resource):
            stalled = Status.parse(raw.get("status") or {}).find_condition(STALLED)
            if stalled is None or stalled.status != "True" or stalled.reason in _IGNORED_STALL_REASONS:
                continue
            key = Key.of(raw)
            if stalled.reason == ScaleReason.FORBIDDEN:
                fix = "grant the controller that permission"
            else:
                fix = f"remove that cause; see `{_build_describe_command(resource, key)}`"
            yield Diagnosis(STALLED, f"{resource.kind} {key}", f"{stalled.reason}: {stalled.message}", fix)


def _build_adopt_command(target: WorkloadRef) -> str:
    return f"servicescale adopt {target.kind.lower()}.{target.group}/{target.key.name} -n {target.key.namespace}"


def _build_describe_command(resource: Resource, key: Key) -> str:
    command = f"kubectl describe {resource.kind.lower()} {key.name}"
    return f"{command} -n {key.namespace}" if resource.namespaced else command


CHECKS: tuple[Check, ...] = (
    check_crds,
    check_leaders,
    check_replica_sets,
    check_contested_scales,
    check_autoscalers,
    check_activation_in_git,
    check_flux_takeovers,
    check_failover_intents,
    check_schedule_intents,
    check_handovers,
    check_stalled_objects,
    check_skipped_objects,
    check_impossible_pdbs,
    check_overlapping_pdbs,
)
