"""The CapacityBuffer of Karpenter and Cluster Autoscaler, which becomes an entry of one NodePool's `spareCapacity`."""

from collections.abc import Sequence

from nodepack import Pod, Resources
from nodepack.budgets import resolve_int_or_percent
from nodepack.pods import find_untolerated_taint
from nodepack.requirements import NODE_POOL
from servicescale.api.keys import Json
from servicescale.api.nodepool import MAX_SPARE_REPLICAS, MAX_SPARE_SIZES
from servicescale.cluster.convert.nodes import convert_pool
from servicescale.cluster.convert.pods import convert_pod
from servicescale.cluster.convert.references import References
from servicescale.cluster.state.node import format_quantities
from servicescale.manifests.fields import FieldError, Fields
from servicescale.manifests.reader import Manifest

CAPACITY_BUFFER = ("autoscaling.x-k8s.io", "CapacityBuffer")


def add_spare_capacity(buffer: Manifest, manifests: Sequence[Manifest], pools: Sequence[Json]) -> list[str]:
    """Add a buffer to the heaviest converted pool that suits its pod, and return the warnings."""
    with buffer.fields() as fields:
        spec = fields["spec"]
        source = _find_source(fields, manifests)
        pod, source_replicas = _read_source(source)
        if not any(pod.requests.values()):
            raise buffer.error(("spec",), "its pod requests nothing")
        replicas = _compute_replicas(spec, pod.requests, source_replicas)
    suitable = [pool for pool in pools if _suits_pod(pool, pod)]
    if not suitable:
        raise buffer.error((), "becomes part of a NodePool; import it together with a NodePool that suits its pod")
    pool = max(suitable, key=lambda pool: pool["spec"].get("weight", 0))
    entries = pool["spec"].setdefault("spareCapacity", [])
    name = pool["metadata"]["name"]
    if len(entries) == MAX_SPARE_SIZES:
        raise buffer.error((), f"NodePool {name} would pass the limit of {MAX_SPARE_SIZES} sizes of spare capacity")
    entries.append({"replicas": replicas, "requests": format_quantities(pod.requests)})

    warnings = []
    if "percentage" in spec:
        warnings.append(str(buffer.error(("spec", "percentage"), f"becomes a fixed count of {replicas}")))
    if len(suitable) > 1 or pod.node_selector or pod.node_affinity or pod.spreads or pod.affinity or pod.anti_affinity:
        warnings.append(str(buffer.error((), f"only its pod's size carries over, as room in NodePool {name}")))
    return warnings


def _find_source(buffer: Fields, manifests: Sequence[Manifest]) -> Manifest:
    """Return the PodTemplate or the workload that the buffer refers to."""
    spec = buffer["spec"]
    key = "scalableRef" if "scalableRef" in spec else "podTemplateRef"
    kind = spec[key].string("kind", "PodTemplate")
    name = spec[key].string("name", None)
    namespace = buffer["metadata"].string("namespace", "default")
    for manifest in manifests:
        if manifest.kind != kind:
            continue
        with manifest.fields() as fields:
            metadata = fields["metadata"]
            if metadata.string("name") == name and metadata.string("namespace", "default") == namespace:
                return manifest
    raise spec.error(key, f"{kind} {name} is not in the input; import them together")


def _read_source(source: Manifest) -> tuple[Pod, int]:
    """Return the pod, and how many replicas its workload has."""
    with source.fields() as fields:
        template = fields["template"] if source.kind == "PodTemplate" else fields["spec"]["template"]
        try:
            pod = convert_pod(template.raw, References(complete=False))
        except FieldError as error:
            raise FieldError((*template.path, *error.path), error.problem) from None
        return pod, fields["spec"].integer("replicas", 1)


def _compute_replicas(spec: Fields, requests: Resources, source_replicas: int) -> int:
    """The larger of `replicas` and `percentage`, as far as `limits` allow. With neither, as many as the limits hold."""
    wanted = []
    if "replicas" in spec:
        wanted.append(spec.integer("replicas", None))
    if "percentage" in spec:
        wanted.append(resolve_int_or_percent(f"{spec.integer('percentage', None)}%", source_replicas))
    bounds = [limit // requests[name] for name, limit in spec.resources("limits").items() if requests.get(name)]
    if wanted:
        bounds.append(max(wanted))
    if not bounds:
        raise spec.error("replicas", "is required, unless percentage or limits give the count")
    if min(bounds) > MAX_SPARE_REPLICAS:
        raise spec.error("replicas", f"{min(bounds)} is more than the limit of {MAX_SPARE_REPLICAS}")
    return min(bounds)


def _suits_pod(manifest: Json, pod: Pod) -> bool:
    """Go by taints and by the labels that the pool itself sets. Other labels depend on the instance type."""
    pool = convert_pool(manifest, ())
    if "replicas" in manifest["spec"] or find_untolerated_taint(pool.taints, pod.tolerations):
        return False
    labels = {**pool.labels, NODE_POOL: pool.name}
    return all(requirement.matches(labels) for requirement in pod.node_selector if requirement.key in labels)
