"""Checks each Success and each Failure of a ServiceScale or a ServiceDeployment."""

from dataclasses import dataclass, field
from typing import NamedTuple

from e2e.harness.namespace import condition
from e2e.harness.observer.history import Claim
from e2e.harness.observer.resolution import resolve

_KINDS = ("Deployment", "ServiceScale", "ServiceDeployment")
# The API server's times and a status's are both cut to whole seconds.
_ROUNDING_SECONDS = 2
# A controller may miss a state that lasts less than this, or one that begins this shortly before its own write.
_MIN_NOTICEABLE_SECONDS = 3


class Sample(NamedTuple):
    time: float
    goal: tuple | None
    """The count and the template, or None while the workload is not working towards this generation."""
    remaining: int | None
    """How many pods have yet to become available on that template, or to go."""


@dataclass
class Generation:
    raw: dict
    first_version: int
    samples: list = field(default_factory=list)
    outcome: str | None = None
    counts: set = field(default_factory=set)
    """What the intents have resolved to while they held this generation's count."""
    was_in_place: bool = False


def check_outcomes(history, is_refused):
    """Return the claims that were checked. `is_refused` says whether a ServiceDeployment's template is invalid."""
    checked = []
    generations = {}
    for write in history:
        if write.kind not in _KINDS:
            continue
        workload, scale, service = (write.objects[kind].get(write.name) for kind in _KINDS)
        for raw in filter(None, (scale, service)):
            key = raw["metadata"]["uid"], raw["metadata"]["generation"]
            generation = generations.setdefault(key, Generation(raw, write.version))
            _follow(generation, write.time, workload, scale, service if raw is service else None)

        status = write.raw.get("status", {})
        generation = generations.get((write.raw["metadata"]["uid"], status.get("observedGeneration")))
        if generation is None or "workflowStatus" not in status:
            continue
        outcome = status["workflowStatus"]
        assert generation.outcome in (None, outcome), f"{write.kind} {write.name} went back on {generation.outcome}"
        if generation.outcome or outcome == "InProgress":
            continue
        generation.outcome = outcome
        if outcome == "Success":
            word = outcome
            error = _refute_success(generation)
        else:
            reason = condition(write.raw, "Stalled").get("reason")
            word = f"{outcome} ({reason})"
            error = _refute_failure(write, reason, generation, is_refused)
        if error and history.has_gap(generation.first_version, write.version):
            continue
        assert not error, (
            f"{write.kind} {write.name} claimed {outcome} at version {write.version} and time {write.time},"
            f" but {error}\n{status}\n{generation.samples}"
        )
        checked.append(Claim(word, write.kind, write.name, status["observedGeneration"]))
    return checked


def _follow(generation, time, workload, scale, service):
    """Follow the generation of `service`, or with None that of `scale`.

    Another writer may change the count just before a rollout ends. The rollout has then still run at a count that it
    was asked for.
    """
    if not workload or not scale or (service and not _has_reached_children(service, workload, scale)):
        generation.samples.append(Sample(time, None, None))
        return
    count = resolve(scale["spec"]["intents"])
    generation.samples.append(_measure(time, workload, count))
    generation.counts.add(count)
    generation.was_in_place |= any(_measure(time, workload, asked).remaining == 0 for asked in generation.counts)


def _measure(time, workload, count):
    status = workload.get("status", {})
    if status.get("observedGeneration") != workload["metadata"]["generation"] or workload["spec"]["replicas"] != count:
        return Sample(time, None, None)
    updated = status.get("updatedReplicas", 0)
    outdated = status.get("replicas", 0) - updated
    # The status does not say which pods are available, so the outdated ones count first.
    serving = min(updated, max(0, status.get("availableReplicas", 0) - outdated))
    remaining = outdated + max(0, count - serving) + max(0, updated - count)
    return Sample(time, (count, _get_env(workload)), remaining)


def _has_reached_children(service, workload, scale):
    owners = [owner["uid"] for owner in workload["metadata"].get("ownerReferences", ())]
    has_count = scale["spec"]["intents"].get("deployment") == {"replicas": service["spec"]["replicas"]}
    return owners == [service["metadata"]["uid"]] and _get_env(workload) == _get_env(service) and has_count


def _get_env(raw):
    """The tests' templates differ in their environment."""
    return raw["spec"]["template"]["spec"]["containers"][0]["env"]


def _refute_success(generation):
    if not generation.was_in_place:
        return "its pods had never all been in place"
    return None


def _refute_failure(write, reason, generation, is_refused):
    if reason == "TemplateRefused":
        return None if is_refused(generation.raw) else "the API server accepts its template"
    if reason != "ProgressDeadlineExceeded":
        return f"{reason} is no cause of a Failure"
    owner = generation.raw if write.kind == "ServiceDeployment" else write.objects["Deployment"][write.name]
    deadline = owner["spec"]["progressDeadlineSeconds"]
    idle = write.time - _find_last_progress(generation.samples, write.time)
    if idle < deadline - _ROUNDING_SECONDS:
        return f"it began or made progress {idle:.0f} s before, and its deadline is {deadline} s"
    return None


def _find_last_progress(samples, now):
    """Return when the generation began, or last reached a new low of remaining pods, or last had them all."""
    last_progress = samples[0].time
    goal = low = None
    for index, sample in enumerate(samples):
        if sample.goal is None:
            continue
        if sample.goal != goal:
            goal = sample.goal
            low = sample.remaining
        if sample.remaining == 0 or sample.remaining < low:
            low = sample.remaining
            ended = next((later.time for later in samples[index:] if _is_setback(sample, later)), now)
            if ended - sample.time >= _MIN_NOTICEABLE_SECONDS:
                last_progress = ended if sample.remaining == 0 else sample.time
    return last_progress


def _is_setback(sample, later):
    return later.goal != sample.goal or later.remaining > sample.remaining
