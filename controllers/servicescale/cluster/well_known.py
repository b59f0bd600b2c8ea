"""Names that Kubernetes and Cluster Autoscaler define. Node labels are in `catalog.labels`."""

from nodepack import Taint

CORDON = Taint("node.kubernetes.io/unschedulable")
"""The taint that stands for `spec.unschedulable`."""

PENDING = "Pending"
FINISHED_PHASES = ("Succeeded", "Failed")

DEFAULT_STORAGE_CLASS = "storageclass.kubernetes.io/is-default-class"
DEFAULT_STORAGE_CLASS_ANNOTATIONS = (DEFAULT_STORAGE_CLASS, "storageclass.beta.kubernetes.io/is-default-class")
# On a claim, this annotation wins over `spec.storageClassName`.
STORAGE_CLASS_ANNOTATION = "volume.beta.kubernetes.io/storage-class"
EXCLUDE_FROM_LOAD_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
POD_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
# The labels in which the controllers of Deployments, Argo Rollouts, StatefulSets and CloneSets put a pod's revision.
POD_REVISION_LABELS = ("pod-template-hash", "rollouts-pod-template-hash", "controller-revision-hash")

CLUSTER_AUTOSCALER_PREFIX = "cluster-autoscaler.kubernetes.io/"
SCALE_DOWN_DISABLED = f"{CLUSTER_AUTOSCALER_PREFIX}scale-down-disabled"
SAFE_TO_EVICT = f"{CLUSTER_AUTOSCALER_PREFIX}safe-to-evict"
SAFE_TO_EVICT_LOCAL_VOLUMES = f"{CLUSTER_AUTOSCALER_PREFIX}safe-to-evict-local-volumes"
