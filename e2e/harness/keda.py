"""The API calls of KEDA's operator for a ScaledObject that targets a ServiceScale."""

from e2e.harness import manifests
from servicescale.runtime.resources import HPAS, SCALED_OBJECTS, SERVICE_SCALES

MANAGER = "keda"


def reconcile(ns, name):
    """Read the target's `/scale`, and only then write the HPA. A failed read raises, and KEDA would try again."""
    scaled_object = ns.get(SCALED_OBJECTS, name)
    _read_scale(ns, scaled_object)
    owner = {"apiVersion": SCALED_OBJECTS.api_version, "kind": SCALED_OBJECTS.kind, "name": name, "controller": True}
    hpa = manifests.hpa(f"keda-hpa-{name}", 1, 100, target=scaled_object["spec"]["scaleTargetRef"]["name"])
    hpa["metadata"]["labels"] = {"scaledobject.keda.sh/name": name}
    hpa["metadata"]["ownerReferences"] = [owner | {"uid": scaled_object["metadata"]["uid"]}]
    ns.apply(hpa, MANAGER)
    return ns.get(HPAS, hpa["metadata"]["name"])


def set_active(ns, name, is_active):
    """KEDA itself scales to zero and from zero, by a read and an update of `/scale`. Return the count that it read."""
    scale = _read_scale(ns, ns.get(SCALED_OBJECTS, name))
    replicas = scale["spec"].get("replicas", 0)
    if is_active != bool(replicas):
        api = ns.cluster.api.as_manager(MANAGER)
        ns.cluster.run(api.update(SERVICE_SCALES, scale | {"spec": {"replicas": int(is_active)}}, "scale"))
    return replicas


def _read_scale(ns, scaled_object):
    key = ns.key(SERVICE_SCALES, scaled_object["spec"]["scaleTargetRef"]["name"])
    return ns.cluster.get(SERVICE_SCALES, key, "scale")
