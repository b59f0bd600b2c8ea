"""Pods and pod templates as nodepack sees them, with the defaults that the API server would fill in."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodepack import HostPort, Labels, Pod, Requirement, Toleration, Volume, match_labels
from nodepack.pods import ANY_ADDRESS
from nodepack.quantity import sum_resources
from nodepack.requirements import NODE_NAME
from servicescale.api.keys import Json
from servicescale.cluster.convert import constraints
from servicescale.cluster.convert.aliases import normalize_pod
from servicescale.cluster.convert.conditions import shows_unready
from servicescale.cluster.convert.references import References, RuntimeClass
from servicescale.cluster.convert.resources import compute_requests, is_sidecar, read_amounts
from servicescale.cluster.well_known import CORDON, PENDING
from servicescale.manifests.fields import MIN_INT32, Fields
from servicescale.workloads.owners import read_controller_reference

_DEFAULT_SCHEDULER = "default-scheduler"
_MAX_PORT = 65535
_NO_RUNTIME_CLASS = RuntimeClass(overhead={}, node_selector=(), tolerations=())
# The DaemonSet controller adds these tolerations to every pod.
_DAEMON_TOLERATIONS = (
    Toleration("node.kubernetes.io/not-ready", "Exists", "", "NoExecute"),
    Toleration("node.kubernetes.io/unreachable", "Exists", "", "NoExecute"),
    Toleration("node.kubernetes.io/disk-pressure", "Exists", "", "NoSchedule"),
    Toleration("node.kubernetes.io/memory-pressure", "Exists", "", "NoSchedule"),
    Toleration("node.kubernetes.io/pid-pressure", "Exists", "", "NoSchedule"),
    Toleration(CORDON.key, "Exists", "", "NoSchedule"),
)


def convert_pod(raw: Json, references: References) -> Pod:
    """Read a Pod. Its node is left out, so the result also serves to ask where else the pod could run."""
    fields = Fields(raw)
    metadata = fields["metadata"]
    namespace = metadata.string("namespace", "default")
    pod = _convert_spec(fields, namespace, metadata.labels("labels"), references)
    owner_kind, owner_name = read_controller(metadata)
    if owner_kind == "DaemonSet":
        pod = replace(pod, daemon_set=f"{namespace}/{owner_name}")
    if "deletionTimestamp" in metadata:
        pod = replace(pod, terminating=True)
    return pod


def convert_template(raw: Json, references: References, generated: Labels | None = None) -> Pod:
    """Read the pod that a workload's `spec.template` makes. `generated` holds labels that its controller adds."""
    fields = Fields(raw)
    spec = fields["spec"]
    template = spec["template"]
    if not template:
        raise spec.error("template", "is required")
    labels = {**(generated or {}), **template["metadata"].labels("labels")}
    pod = _convert_spec(template, fields["metadata"].string("namespace", "default"), labels, references)
    if node_name := template["spec"].string("nodeName"):
        pod = replace(pod, node_selector=(*pod.node_selector, Requirement(NODE_NAME, "In", (node_name,))))
    if "volumeClaimTemplates" in spec:
        problems = list(pod.unsupported)
        volumes = [references.resolve_claim_template(claim, problems) for claim in spec.items("volumeClaimTemplates")]
        pod = replace(pod, volumes=(*pod.volumes, *volumes), unsupported=tuple(problems))
    return normalize_pod(pod)


def convert_daemon_set(raw: Json, references: References) -> Pod:
    """Read a DaemonSet, for `Cluster.daemon_sets` under the key `namespace/name`."""
    pod = convert_template(raw, references)
    return replace(pod, tolerations=pod.tolerations + _DAEMON_TOLERATIONS)


def read_controller(metadata: Fields) -> tuple[str, str]:
    """Return the kind and name of an object's controller, which are empty if it has none."""
    controller = read_controller_reference(metadata)
    return (controller.kind, controller.name) if controller else ("", "")


def is_bound_unready(pod: Fields) -> bool:
    """Whether a pod has a node, is not terminating, and shows that it is not ready. It may have yet to run."""
    if not pod["spec"].string("nodeName") or "deletionTimestamp" in pod["metadata"]:
        return False
    status = pod["status"]
    return status.string("phase") == PENDING or shows_unready(status)


def describe_other_scheduler(pod: Pod) -> str:
    return f"its pods use the scheduler {pod.scheduler}, which is assumed to follow kube-scheduler's rules"


def _convert_spec(pod: Fields, namespace: str, labels: Labels, references: References) -> Pod:
    spec = pod["spec"]
    containers = list(spec.items("containers"))
    if not containers:
        raise spec.error("containers", "is required")
    init_containers = list(spec.items("initContainers"))
    sidecars = [container for container in init_containers if is_sidecar(container)]

    problems = list(_describe_unsupported_features(spec))
    runtime_class = _find_runtime_class(spec, references, problems)
    volumes = _resolve_volumes(pod, namespace, references, problems)
    requests = compute_requests(spec, pod["status"], containers, init_containers)
    if overhead := read_amounts(spec, "overhead") or runtime_class.overhead:
        requests = sum_resources([requests, overhead])
    class_priority = references.priorities.get(spec.string("priorityClassName"), 0)
    scheduler = spec.string("schedulerName", _DEFAULT_SCHEDULER)
    affinity = spec["affinity"]
    node_affinity = affinity["nodeAffinity"]
    return Pod(
        requests=requests,
        namespace=namespace,
        labels=labels,
        priority=spec.integer("priority", class_priority, MIN_INT32),
        node_selector=match_labels(spec.labels("nodeSelector")) + runtime_class.node_selector,
        node_affinity=constraints.parse_required_node_affinity(node_affinity),
        node_preferences=constraints.parse_node_preferences(node_affinity),
        tolerations=constraints.parse_tolerations(spec) + runtime_class.tolerations,
        spreads=constraints.parse_topology_spread(spec, labels),
        affinity=constraints.parse_pod_affinity(affinity["podAffinity"], labels) if affinity else (),
        anti_affinity=constraints.parse_pod_affinity(affinity["podAntiAffinity"], labels) if affinity else (),
        host_ports=_parse_host_ports(containers + sidecars, uses_host_network=spec.boolean("hostNetwork")),
        volumes=volumes,
        unsupported=tuple(problems),
        scheduler="" if scheduler == _DEFAULT_SCHEDULER else scheduler,
    )


def _describe_unsupported_features(spec: Fields) -> Iterator[str]:
    if any(spec.items("resourceClaims")):
        yield "it has resource claims, which are not modelled"
    if gates := [gate.string("name") for gate in spec.items("schedulingGates")]:
        yield f"it is held by the scheduling gate {', '.join(gates)}"
    if any(toleration.raw.get("operator") in ("Lt", "Gt") for toleration in spec.items("tolerations")):
        yield "it has a toleration with the operator Lt or Gt, which is not modelled"


def _find_runtime_class(spec: Fields, references: References, problems: list[str]) -> RuntimeClass:
    """Return the class whose overhead and scheduling rules admission has yet to add to the spec."""
    name = spec.string("runtimeClassName")
    # Admission also sets `priority`, so a spec with that field already has all that its class adds.
    if not name or "priority" in spec:
        return _NO_RUNTIME_CLASS
    if name not in references.runtimes:
        references.report_missing(f"RuntimeClass {name}", problems)
        return _NO_RUNTIME_CLASS
    return references.runtimes[name]


def _resolve_volumes(pod: Fields, namespace: str, references: References, problems: list[str]) -> tuple[Volume, ...]:
    """A named volume counts once, however often it is mounted. Each unnamed volume is one that is yet to be made."""
    pod_name = pod["metadata"].string("name")
    named: list[Volume] = []
    unnamed: list[Volume] = []
    for entry in pod["spec"].items("volumes"):
        volume = references.resolve_volume(entry, namespace, pod_name, problems)
        if volume is None:
            continue
        if not volume.name:
            unnamed.append(volume)
        elif volume not in named:
            named.append(volume)
    return (*named, *unnamed)


def _parse_host_ports(containers: Sequence[Fields], *, uses_host_network: bool) -> tuple[HostPort, ...]:
    host_ports = []
    for container in containers:
        for port in container.items("ports"):
            number = port.integer("hostPort", 0, 0, _MAX_PORT)
            if not number and uses_host_network:
                number = port.integer("containerPort", 0, 0, _MAX_PORT)
            if number:
                host_ports.append(HostPort(number, port.string("protocol", "TCP"), port.string("hostIP", ANY_ADDRESS)))
    return tuple(dict.fromkeys(host_ports))
