"""The API resources that we use, and their URLs."""

from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import quote

from servicescale.api.keys import Key
from servicescale.runtime.errors import ApiError


@dataclass(frozen=True, slots=True)
class Resource:
    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def build_path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        """Return the URL path, already escaped. With no namespace it spans all namespaces."""
        scope = f"/namespaces/{_escape_segment(namespace)}" if namespace and self.namespaced else ""
        tail = "".join(f"/{_escape_segment(part)}" for part in (name, subresource) if part)
        return f"{group_path(self.api_version)}{scope}/{self.plural}{tail}"

    def build_object_path(self, key: Key, subresource: str = "") -> str:
        """Return the path of one object."""
        # Refuses an empty name, which would address the whole collection.
        _escape_segment(key.name)
        return self.build_path(*key, subresource)

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural


def group_path(api_version: str) -> str:
    group, _, version = api_version.rpartition("/")
    return f"/apis/{_escape_segment(group)}/{_escape_segment(version)}" if group else f"/api/{_escape_segment(version)}"


@lru_cache(maxsize=256)
def _escape_segment(text: str) -> str:
    # A name comes from a user, and must not be able to address another object. The server undoes any escaping.
    if text in ("", ".", "..") or "/" in text or not text.isprintable():
        raise ApiError(400, f"{text!r} is not a valid name")
    return quote(text, safe=":")


SERVICE_SCALES = Resource("servicescale.io/v1alpha1", "ServiceScale", "servicescales")
SERVICE_DEPLOYMENTS = Resource("servicescale.io/v1alpha1", "ServiceDeployment", "servicedeployments")
FAILOVERS = Resource("servicescale.io/v1alpha1", "Failover", "failovers", namespaced=False)
FAILOVER_RUNS = Resource("servicescale.io/v1alpha1", "FailoverRun", "failoverruns", namespaced=False)
MEMBER_CLUSTERS = Resource("servicescale.io/v1alpha1", "MemberCluster", "memberclusters", namespaced=False)
FEDERATED_SERVICES = Resource("servicescale.io/v1alpha1", "FederatedService", "federatedservices")
SCALE_SCHEDULES = Resource("servicescale.io/v1alpha1", "ScaleSchedule", "scaleschedules", namespaced=False)
NODE_POOLS = Resource("servicescale.io/v1alpha1", "NodePool", "nodepools", namespaced=False)
NODE_CLAIMS = Resource("servicescale.io/v1alpha1", "NodeClaim", "nodeclaims", namespaced=False)
NODE_CLASSES = Resource("servicescale.io/v1alpha1", "NodeClass", "nodeclasses", namespaced=False)
VERTICAL_SCALES = Resource("servicescale.io/v1alpha1", "VerticalScale", "verticalscales")
CHECKPOINTS = Resource("servicescale.io/v1alpha1", "VerticalScaleCheckpoint", "verticalscalecheckpoints")

CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
CRDS = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", namespaced=False)
CSI_NODES = Resource("storage.k8s.io/v1", "CSINode", "csinodes", namespaced=False)
DAEMON_SETS = Resource("apps/v1", "DaemonSet", "daemonsets")
DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
EVENTS = Resource("v1", "Event", "events")
HPAS = Resource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
JOBS = Resource("batch/v1", "Job", "jobs")
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
LIMIT_RANGES = Resource("v1", "LimitRange", "limitranges")
NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
NODES = Resource("v1", "Node", "nodes", namespaced=False)
PDBS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
PERSISTENT_VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes", namespaced=False)
SERVICES = Resource("v1", "Service", "services")
PODS = Resource("v1", "Pod", "pods")
PVCS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets")
RESOURCE_QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
SECRETS = Resource("v1", "Secret", "secrets")
STATEFUL_SETS = Resource("apps/v1", "StatefulSet", "statefulsets")
STORAGE_CLASSES = Resource("storage.k8s.io/v1", "StorageClass", "storageclasses", namespaced=False)

CLONE_SETS = Resource("apps.kruise.io/v1alpha1", "CloneSet", "clonesets")
ROLLOUTS = Resource("argoproj.io/v1alpha1", "Rollout", "rollouts")
SCALED_OBJECTS = Resource("keda.sh/v1alpha1", "ScaledObject", "scaledobjects")
