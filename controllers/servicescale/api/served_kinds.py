"""Our kinds as the API server serves them: names, scope, printer columns and the scale subresource."""

from dataclasses import dataclass

from servicescale.api.deployment import ServiceDeployment
from servicescale.api.failover import Failover
from servicescale.api.failover_run import FailoverRun
from servicescale.api.federated_service import FederatedService
from servicescale.api.keys import Json
from servicescale.api.member_cluster import MemberCluster
from servicescale.api.model import Model
from servicescale.api.nodeclaim import NodeClaim
from servicescale.api.nodeclass import NodeClass
from servicescale.api.nodepool import NodePool
from servicescale.api.scale import ServiceScale
from servicescale.api.schedule import ScaleSchedule
from servicescale.api.vertical import VerticalScale
from servicescale.api.vertical_checkpoint import VerticalScaleCheckpoint


@dataclass(frozen=True, slots=True)
class Kind:
    model: type[Model]
    plural: str
    short_name: str
    namespaced: bool
    columns: tuple[Json, ...]
    scale: Json | None = None


def _build_column(name: str, column_type: str, path: str, *, wide: bool = False) -> Json:
    column: Json = {"name": name, "type": column_type, "jsonPath": path}
    if wide:
        column["priority"] = 1
    return column


_AGE = _build_column("Age", "date", ".metadata.creationTimestamp")
_REASON = _build_column("Reason", "string", '.status.conditions[?(@.type=="Ready")].reason', wide=True)
_READY = _build_column("Ready", "string", '.status.conditions[?(@.type=="Ready")].status')

KINDS = (
    Kind(
        ServiceScale,
        "servicescales",
        "ssc",
        namespaced=True,
        columns=(
            _build_column("Target", "string", ".spec.targetRef.name"),
            _build_column("Tier", "integer", ".spec.tier"),
            _build_column("Desired", "integer", ".status.desiredReplicas"),
            _build_column("Ready", "integer", ".status.readyReplicas"),
            _build_column("Decided By", "string", ".status.decidedBy"),
            _build_column("Status", "string", ".status.workflowStatus"),
            _AGE,
            _build_column("Kind", "string", ".spec.targetRef.kind", wide=True),
            _REASON,
            _build_column("Intents", "string", ".status.intents", wide=True),
        ),
        scale={
            "specReplicasPath": ".spec.intents.autoscaler.replicas",
            "statusReplicasPath": ".status.autoscalerReplicas",
            "labelSelectorPath": ".status.selector",
        },
    ),
    Kind(
        ServiceDeployment,
        "servicedeployments",
        "sdep",
        namespaced=True,
        columns=(
            _build_column("Tier", "integer", ".spec.tier"),
            _build_column("Replicas", "integer", ".spec.replicas"),
            _build_column("Desired", "integer", ".status.desiredReplicas"),
            _build_column("Up-to-date", "integer", ".status.updatedReplicas"),
            _build_column("Available", "integer", ".status.availableReplicas"),
            _build_column("Status", "string", ".status.workflowStatus"),
            _AGE,
            _build_column("Kind", "string", ".spec.workloadKind", wide=True),
            _REASON,
        ),
        scale={
            "specReplicasPath": ".spec.replicas",
            "statusReplicasPath": ".status.replicas",
            "labelSelectorPath": ".status.selector",
        },
    ),
    Kind(
        Failover,
        "failovers",
        "fo",
        namespaced=False,
        columns=(
            _build_column("Active", "boolean", ".spec.active"),
            _build_column("Phase", "string", ".status.phase"),
            _build_column("Viable", "string", '.status.conditions[?(@.type=="Viable")].status'),
            _build_column("Services", "integer", ".status.services"),
            _build_column("Blocked", "integer", ".status.blockedCount"),
            _AGE,
            _build_column("Hold", "string", ".status.hold.cause", wide=True),
            _build_column("Message", "string", '.status.conditions[?(@.type=="Ready")].message', wide=True),
        ),
    ),
    Kind(
        FailoverRun,
        "failoverruns",
        "forun",
        namespaced=False,
        columns=(
            _build_column("Failover", "string", ".spec.failover"),
            _build_column("Drill", "boolean", ".spec.drill"),
            _build_column("Verdict", "string", ".status.verdict"),
            _build_column("By", "string", ".spec.startedBy"),
            _AGE,
            _build_column("Message", "string", '.status.conditions[?(@.type=="Ready")].message', wide=True),
        ),
    ),
    Kind(
        MemberCluster,
        "memberclusters",
        "smc",
        namespaced=False,
        columns=(
            _build_column("Region", "string", r".metadata.labels.topology\.kubernetes\.io/region"),
            _READY,
            _build_column("Drain", "boolean", ".spec.drain"),
            _build_column("Nodes", "integer", ".status.nodes"),
            _build_column("Reason", "string", '.status.conditions[?(@.type=="Ready")].reason'),
            _AGE,
            _build_column("Message", "string", '.status.conditions[?(@.type=="Ready")].message', wide=True),
        ),
    ),
    Kind(
        FederatedService,
        "federatedservices",
        "fsvc",
        namespaced=True,
        columns=(
            _build_column("Replicas", "integer", ".spec.replicas"),
            _build_column("Ready", "integer", ".status.readyReplicas"),
            _build_column("Stage", "integer", ".status.rollout.stage"),
            _build_column("Status", "string", ".status.workflowStatus"),
            _build_column("Reason", "string", '.status.conditions[?(@.type=="Ready")].reason'),
            _AGE,
            _build_column("Message", "string", '.status.conditions[?(@.type=="Ready")].message', wide=True),
        ),
        scale={
            "specReplicasPath": ".spec.replicas",
            "statusReplicasPath": ".status.replicas",
            "labelSelectorPath": ".status.selector",
        },
    ),
    Kind(
        ScaleSchedule,
        "scaleschedules",
        "ssch",
        namespaced=False,
        columns=(
            _build_column("Open", "boolean", ".status.open"),
            _build_column("Next Change", "string", ".status.nextChange"),
            _build_column("Services", "integer", ".status.services"),
            _READY,
            _AGE,
            _build_column("Time Zone", "string", ".spec.timeZone", wide=True),
            _REASON,
        ),
    ),
    Kind(
        NodePool,
        "nodepools",
        "snp",
        namespaced=False,
        columns=(
            _build_column("NodeClass", "string", ".spec.template.spec.nodeClassRef.name"),
            _build_column("Nodes", "integer", ".status.nodes"),
            _READY,
            _build_column("Usage", "string", ".status.usage"),
            _build_column("Cost", "number", ".status.costPerHour"),
            _build_column("Scale-Up", "string", ".status.scaleUp"),
            _AGE,
            _build_column("Weight", "integer", ".spec.weight", wide=True),
            _REASON,
        ),
    ),
    Kind(
        NodeClaim,
        "nodeclaims",
        "snc",
        namespaced=False,
        columns=(
            _build_column("Type", "string", r".metadata.labels.node\.kubernetes\.io/instance-type"),
            _build_column("Capacity", "string", r".metadata.labels.karpenter\.sh/capacity-type"),
            _build_column("Zone", "string", r".metadata.labels.topology\.kubernetes\.io/zone"),
            _build_column("Price", "number", ".status.pricePerHour"),
            _build_column("Node", "string", ".status.nodeName"),
            _READY,
            _AGE,
            _build_column("NodePool", "string", r".metadata.labels.karpenter\.sh/nodepool", wide=True),
            _build_column("ID", "string", ".status.providerID", wide=True),
            _REASON,
        ),
    ),
    Kind(
        NodeClass,
        "nodeclasses",
        "sncl",
        namespaced=False,
        columns=(
            _build_column("Provider", "string", ".status.provider"),
            _build_column("Types", "integer", ".status.catalog.instanceTypes"),
            _READY,
            _AGE,
            _REASON,
        ),
    ),
    Kind(
        VerticalScale,
        "verticalscales",
        "vsc",
        namespaced=True,
        columns=(
            _build_column("Target", "string", ".spec.targetRef.name"),
            _build_column("Mode", "string", ".spec.updatePolicy.updateMode"),
            _build_column("CPU", "string", ".status.recommendation.containerRecommendations[0].target.cpu"),
            _build_column("Memory", "string", ".status.recommendation.containerRecommendations[0].target.memory"),
            _READY,
            _build_column("Reason", "string", '.status.conditions[?(@.type=="Ready")].reason'),
            _AGE,
        ),
    ),
    Kind(
        VerticalScaleCheckpoint,
        "verticalscalecheckpoints",
        "vscc",
        namespaced=True,
        columns=(
            _build_column("Container", "string", ".spec.containerName"),
            _build_column("Samples", "integer", ".status.totalSamplesCount"),
            _build_column("Written", "date", ".status.lastUpdateTime"),
            _AGE,
        ),
    ),
)
