"""A StatefulSet's pods are not interchangeable: each has an ordinal, and gets back the claims of that ordinal."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, count, islice

from nodepack import Pod
from nodepack import Workload as PodGroup
from servicescale.cluster.convert.admission import AdmissionProfile, ClaimRequest
from servicescale.cluster.convert.references import References
from servicescale.manifests.fields import Fields
from servicescale.workloads import kinds
from servicescale.workloads.refs import WorkloadRef

_POD_NAME_LABEL = "statefulset.kubernetes.io/pod-name"
# An ordinal is an int32.
_MAX_ORDINAL_DIGITS = 10


def is_stateful_set(workload: WorkloadRef) -> bool:
    return workload.group_kind in (kinds.STATEFUL_SET, kinds.ADVANCED_STATEFUL_SET)


def find_ordinal(pod: Pod) -> int | None:
    suffix = pod.labels.get(_POD_NAME_LABEL, "").rpartition("-")[2]
    return int(suffix) if suffix.isdecimal() and len(suffix) <= _MAX_ORDINAL_DIGITS else None


def read_min_ready_seconds(stateful_set: Fields) -> int:
    """An Advanced StatefulSet has the field in its update strategy."""
    spec = stateful_set["spec"]
    return max(place.integer("minReadySeconds", 0) for place in (spec, spec["updateStrategy"]["rollingUpdate"]))


def split_by_kept_claims(
    group: PodGroup, profile: AdmissionProfile, existing: Iterable[Pod], references: References
) -> list[PodGroup]:
    """Give a group of its own to each new pod for which a claim is left. `group.key` is the `WorkloadRef`."""
    if not profile.claim_templates:
        return [group]
    key = group.key.key
    groups = []
    for ordinal in _list_next_ordinals(profile.first_ordinal, existing, group.count):
        names = (f"{template.name}-{key.name}-{ordinal}" for template in profile.claim_templates)
        kept = [name if references.has_claim(key.namespace, name) else None for name in names]
        if any(kept):
            groups.append(replace(group, pod=_attach_claims(group.pod, profile, kept, references), count=1))
    if without_claims := group.count - len(groups):
        pod = _attach_claims(group.pod, profile, [None] * len(profile.claim_templates), references)
        groups.append(replace(group, pod=pod, count=without_claims))
    return groups


def _list_next_ordinals(first: int, existing: Iterable[Pod], wanted: int) -> list[int]:
    """Gaps are filled first. Pods that do not show their ordinals are assumed to have the lowest."""
    taken = [find_ordinal(pod) for pod in existing]
    unknown = taken.count(None)
    known = set(taken)
    free = (ordinal for ordinal in count(first) if ordinal not in known)
    return list(islice(free, unknown, unknown + wanted))


def _attach_claims(pod: Pod, profile: AdmissionProfile, kept: Sequence[str | None], references: References) -> Pod:
    """`kept` has, for each claim template, the name of the claim that is left, or None if one will be made."""
    template_problems = [_list_template_problems(template, references) for template in profile.claim_templates]
    problems = [problem for problem in pod.unsupported if problem not in chain(*template_problems)]
    volumes = list(pod.volumes)
    # `convert_template` puts the volumes of the claim templates last, in their order.
    first_position = len(volumes) - len(kept)
    for number, name in enumerate(kept):
        if name is None:
            problems += template_problems[number]
            continue
        entry = Fields({"persistentVolumeClaim": {"claimName": name}})
        if volume := references.resolve_volume(entry, pod.namespace, "", problems):
            volumes[first_position + number] = volume
    return replace(pod, volumes=tuple(volumes), unsupported=tuple(problems))


def _list_template_problems(template: ClaimRequest, references: References) -> list[str]:
    """Return what keeps a new claim from getting a volume."""
    problems: list[str] = []
    spec = {} if template.storage_class is None else {"storageClassName": template.storage_class}
    references.resolve_claim_template(Fields({"spec": spec}), problems)
    return problems
