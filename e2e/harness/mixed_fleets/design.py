"""Draws a fleet from a seed. Nothing here asks the planner, or knows whether the fleet will fit."""

import math
import random
from dataclasses import dataclass, field

ZONES = "abc"
# The fleet's two namespaces. The critical tiers are in the first, and the others in either.
SHOP, BACK_OFFICE = TEAMS = ("shop", "back-office")
DEPLOYMENT, STATEFUL_SET = "Deployment", "StatefulSet"
VOLUME_GIB = 10

_CPUS = (0.25, 0.5, 0.5, 1, 1, 1.5, 2, 3)
_GIB_PER_CPU = (1, 2, 4, 6)
_MAX_REPLICAS = 8
_MAX_STATEFUL_REPLICAS = 4
_QUOTA_RESOURCES = (
    *("pods", "count/pods", "cpu", "requests.memory", "limits.cpu", "limits.memory", "requests.ephemeral-storage"),
    *("persistentvolumeclaims", "requests.storage", "storage of a class"),
)
_QUOTA_SCOPES = (None, None, None, "PriorityClass", "NotBestEffort", "NotTerminating", "Terminating")


@dataclass
class NodeDesign:
    cores: int
    zone: str
    is_tainted: bool
    is_dead: bool = False


@dataclass
class ServiceDesign:
    name: str
    """Of the ServiceScale, and in the label `app` of the pods."""
    workload_name: str
    team: str
    tier: int | None
    """None for a workload that has no ServiceScale."""
    count: int
    cpu: float
    memory_gib: float
    kind: str = DEPLOYMENT
    states_requests: bool = True
    """If not, `cpu` and `memory_gib` are the defaults of the namespace's LimitRange."""
    states_limits: bool = False
    has_priority_class: bool = False
    tolerates: bool = False
    zone: str | None = None
    rule: str | None = None
    """`spread` over the zones, or `apart` on different nodes."""
    volume: str | None = None
    """`claims` from volumeClaimTemplates, or `ephemeral`."""
    kept_claim_zones: tuple[str, ...] = ()
    """The zones of the volumes that are left for the ordinals from `count` on."""
    is_parallel: bool = False
    hpa_target: str | None = None
    hpa_minimum: int = 1
    fault: str | None = None
    is_pinned: bool = False

    @property
    def is_raised(self):
        return self.tier in (0, 1)

    @property
    def is_sheddable(self):
        return self.tier in (3, 4, 5)


@dataclass
class LimitRangeDesign:
    team: str
    cpu: float
    memory_gib: float
    later_change: str | None
    """What is edited once the pods run: a `larger default`, or a `maximum`."""


@dataclass
class QuotaDesign:
    team: str
    resource: str
    scope: str | None
    share_of_raise: float
    """The quota allows what a normal day uses, and this share of what the raise would add."""


@dataclass
class FleetDesign:
    seed: int
    percent: int
    keep_percent: int
    shedding: str
    nodes: list[NodeDesign] = field(default_factory=list)
    services: list[ServiceDesign] = field(default_factory=list)
    daemon_cpu: float = 0
    limit_range: LimitRangeDesign | None = None
    quotas: list[QuotaDesign] = field(default_factory=list)

    def count_in_failover(self, service):
        """Return a raised service's floor, or the fewest pods that a shed may leave."""
        percent = {0: self.percent, 1: self.percent, 3: self.keep_percent, 4: self.keep_percent, 5: 0}
        return math.ceil(service.count * percent.get(service.tier, 100) / 100)

    def list_features(self):
        services = self.services
        present = {
            "StatefulSet with volumes": any(service.volume == "claims" for service in services),
            "kept claims": any(service.kept_claim_zones for service in services),
            "ephemeral volumes": any(service.volume == "ephemeral" for service in services),
            "same-named kinds": any(service.name != service.workload_name for service in services),
            "DaemonSet": self.daemon_cpu,
            "LimitRange": self.limit_range,
            "LimitRange edited": self.limit_range and self.limit_range.later_change,
            "dead node": any(node.is_dead for node in self.nodes),
            "pinned service": any(service.is_pinned for service in services),
            "shedding: All": self.shedding == "All",
        }
        features = {name for name, is_present in present.items() if is_present}
        features |= {f"quota on {quota.resource}" for quota in self.quotas}
        features |= {f"quota with scope {quota.scope}" for quota in self.quotas if quota.scope}
        features |= {f"HPA on the {service.hpa_target}" for service in services if service.hpa_target}
        features |= {service.fault for service in services if service.fault}
        return sorted(features)


# What can be wrong with the pods of a service that may be shed.
SLOW_TO_STOP = "pods stop slowly"
NEVER_STOP = "pods never stop"
ALREADY_STUCK = "a pod is stuck terminating"
FINALIZER = "pods have a finalizer"
UNREADY = "a pod is not ready"


def draw_fleet(seed):
    rng = random.Random(seed)
    fleet = FleetDesign(
        seed,
        percent=rng.choice((150, 150, 200, 200, 200, 300)),
        keep_percent=rng.choice((0, 25, 50)),
        shedding="All" if rng.random() < 0.15 else "AsNeeded",
    )
    for index in range(rng.randint(3, 6)):
        fleet.nodes.append(NodeDesign(rng.choice((4, 8, 8, 16)), ZONES[index % 3], index > 2 and rng.random() < 0.3))
    if rng.random() < 0.15:
        rng.choice(fleet.nodes).is_dead = True
    if rng.random() < 0.4:
        fleet.daemon_cpu = rng.choice((0.25, 0.5))
    if rng.random() < 0.35:
        cpu = rng.choice((0.5, 1))
        later_change = rng.choice((None, None, None, "larger default", "maximum"))
        fleet.limit_range = LimitRangeDesign(rng.choice((SHOP, SHOP, BACK_OFFICE)), cpu, 2 * cpu, later_change)
    _draw_services(rng, fleet)
    _draw_quotas(rng, fleet)
    return fleet


def _draw_services(rng, fleet):
    used = sum(node.cores - fleet.daemon_cpu for node in fleet.nodes) * rng.uniform(0.7, 0.95)
    critical = used * rng.uniform(0.15, 0.4)
    steady = used * rng.uniform(0, 0.15)
    critical_tiers = [0, *rng.choices((0, 1), k=rng.randint(1, 2))]
    low_tiers = rng.choices((3, 4, 5), k=3)
    shares = [(critical_tiers, critical), ([rng.choice((2, None))], steady), (low_tiers, used - critical - steady)]
    for tiers, cores in shares:
        for tier in tiers:
            fleet.services.append(_draw_service(rng, fleet, tier, cores / len(tiers)))
    if rng.random() < 0.5:
        _share_a_name(rng, fleet.services)
    if rng.random() < 0.03:
        fleet.services[0].is_pinned = True


def _draw_service(rng, fleet, tier, cores):
    name = f"service-{len(fleet.services)}"
    kind = STATEFUL_SET if rng.random() < 0.25 else DEPLOYMENT
    max_count = _MAX_STATEFUL_REPLICAS if kind == STATEFUL_SET else _MAX_REPLICAS
    # Few pods must still fill the service's share, or the nodes would be empty and the verdict easy.
    cpu = rng.choice([cpu for cpu in _CPUS if cpu * max_count >= cores] or _CPUS[-1:])
    team = SHOP if tier in (0, 1) else rng.choice(TEAMS)
    service = ServiceDesign(name, name, team, tier, 0, cpu, cpu * rng.choice(_GIB_PER_CPU), kind)
    defaults = fleet.limit_range
    if defaults and defaults.team == team and rng.random() < 0.5:
        service.states_requests = False
        service.cpu, service.memory_gib = defaults.cpu, defaults.memory_gib
    service.count = min(max_count, max(1, round(cores / service.cpu)))
    # A default limit below a stated request would make the pod invalid.
    service.states_limits = service.states_requests and (bool(defaults) or rng.random() < 0.8)
    service.has_priority_class = rng.random() < 0.5
    service.tolerates = rng.random() < 0.5
    _draw_placement(rng, fleet, service)
    _draw_volumes(rng, service)
    if tier is not None and rng.random() < 0.2:
        service.hpa_target = rng.choice(("ServiceScale", "workload"))
        service.hpa_minimum = rng.choice((1, 1, service.count))
    if service.is_sheddable and rng.random() < 0.3:
        others = (UNREADY, FINALIZER, UNREADY) if kind == STATEFUL_SET else (ALREADY_STUCK, FINALIZER)
        service.fault = rng.choice((SLOW_TO_STOP, SLOW_TO_STOP, NEVER_STOP, *others))
    return service


def _draw_placement(rng, fleet, service):
    draw = rng.random()
    if draw < 0.1:
        service.zone = rng.choice(ZONES)
    elif draw < 0.2:
        service.rule = "spread"
    elif draw < 0.3 and max(service.count, fleet.count_in_failover(service)) <= len(fleet.nodes):
        service.rule = "apart"


def _draw_volumes(rng, service):
    if service.kind == DEPLOYMENT:
        service.volume = "ephemeral" if rng.random() < 0.04 else None
        return
    service.is_parallel = rng.random() < 0.4
    if rng.random() < 0.75:
        service.volume = "claims"
        if service.is_raised and rng.random() < 0.5:
            service.kept_claim_zones = tuple(service.zone or rng.choice(ZONES) for _ in range(rng.randint(1, 2)))


def _share_a_name(rng, services):
    """Name a StatefulSet after a Deployment of its namespace."""
    stateful_sets = [service for service in services if service.kind == STATEFUL_SET]
    if not stateful_sets:
        return
    renamed = rng.choice(stateful_sets)
    namesakes = [service for service in services if service.kind == DEPLOYMENT and service.team == renamed.team]
    if namesakes:
        renamed.workload_name = rng.choice(namesakes).name


def _draw_quotas(rng, fleet):
    for _ in range(rng.choice((0, 0, 0, 1, 1, 2))):
        resource = rng.choice(_QUOTA_RESOURCES)
        # The API server allows scopes only for what pods count toward, and not for all of that.
        has_scopes = resource in ("pods", "cpu", "requests.memory", "limits.cpu", "limits.memory")
        scope = rng.choice(_QUOTA_SCOPES) if has_scopes else None
        share = rng.choice((0.3, 0.7, 1, 1, 1.5))
        fleet.quotas.append(QuotaDesign(rng.choice((SHOP, SHOP, SHOP, BACK_OFFICE)), resource, scope, share))
