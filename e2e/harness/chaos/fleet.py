"""The services and Failovers of a chaos run, the work of their writers, and what each has asked for."""

from datetime import UTC, datetime, timedelta

from e2e.harness import manifests
from servicescale.runtime.resources import DEPLOYMENTS, SERVICE_DEPLOYMENTS

_TIERS = (0, 0, 1, 3, 4, 5, 5, None)
# The percentage of each tier, by the Failover's way of shedding.
_POLICIES = {"All": {0: 200, 1: 200, 3: 25, 4: 25, 5: 0}, "AsNeeded": {0: 150, 3: 50, 5: 50}}
# Three such nodes hold the largest counts that can be asked for. One does not hold an ordinary failover.
_NODE_CORES = 20
_PROGRESS_DEADLINE_SECONDS = 6
# Longer than any run, and shorter than the largest step of a clock.
_ONCALL_LIFETIME = timedelta(days=1)


class Fleet:
    def __init__(self, region, random):
        self._region = region
        self._ns = region.ns
        self._random = random
        self._version = 0
        self.tiers = {f"service-{number}": tier for number, tier in enumerate(_TIERS)}
        # Every other service is a ServiceDeployment.
        self.deployed = list(self.tiers)[::2]
        self.asked = {name: {"deployment": {"replicas": 2}} for name in self.tiers}
        # Every count that each service's base intents have given.
        self.bases = {name: {2} for name in self.tiers}
        self.policies = {}
        self.nodes = []

    def create(self):
        self.nodes = [self._region.node(_NODE_CORES, zone) for zone in "abc"]
        self._region.wait_nodes()
        for name, tier in self.tiers.items():
            workload = {"template": self._build_template(name), "progressDeadlineSeconds": _PROGRESS_DEADLINE_SECONDS}
            tiered = {} if tier is None else {"tier": tier}
            if name in self.deployed:
                self._ns.apply(manifests.service_deployment(name, 2, **workload, **tiered))
            else:
                self._ns.apply(manifests.deployment(name, 2, **workload))
                self._ns.apply(manifests.service_scale(name, self.asked[name], **tiered))
        for shedding, policy in _POLICIES.items():
            name = self._ns.failover(
                shedding.lower(),
                scaleUp=[{"tiers": [tier], "percent": percent} for tier, percent in policy.items() if percent > 100],
                shed=[{"tiers": [tier], "keepPercent": percent} for tier, percent in policy.items() if percent < 100],
                shedding=shedding,
                failback={"stepPercent": 50, "interval": "500ms"},
            )
            self.policies[name] = policy
        for name in self.tiers:
            self._ns.settle(name, 2)

    def scale(self):
        name = self._choose_service()
        intent = {"replicas": self._random.randint(1, 4)}
        if name in self.deployed:
            self._ns.patch(SERVICE_DEPLOYMENTS, name, {"spec": intent})
        else:
            self._ns.intent(name, "deployment", intent)
        self.asked[name]["deployment"] = intent
        self.bases[name].add(intent["replicas"])

    def write_intent(self):
        name = self._choose_service()
        writer = self._random.choice(("autoscaler", "night", "surge-a", "oncall"))
        if self._random.random() < 0.4:
            self.withdraw_intent(name, writer)
            return
        field = self._random.choice(("replicas", "minReplicas", "maxReplicas"))
        count = self._random.randint(0, 5)
        intent = {field: count}
        if writer == "autoscaler":
            intent = {"replicas": count}
            self.bases[name].add(count)
        elif writer == "oncall":
            intent |= {"priority": 1000, "expiresAt": f"{datetime.now(UTC) + _ONCALL_LIFETIME:%Y-%m-%dT%H:%M:%SZ}"}
        self._ns.intent(name, writer, intent)
        self.asked[name][writer] = intent

    def withdraw_intent(self, name, writer):
        self._ns.intent(name, writer, None)
        self.asked[name].pop(writer, None)

    def roll_out(self):
        self.release(self._choose_service())

    def roll_out_unready(self):
        self.release(self._choose_service(), is_ready=False)

    def roll_out_refused(self):
        name = self._random.choice(self.deployed)
        template = self._build_template(name)
        template["spec"]["containers"][0]["name"] = "Not_A_Name"
        self._ns.patch(SERVICE_DEPLOYMENTS, name, {"spec": {"template": template}})
        return name

    def release(self, name, is_ready=True):
        resource = SERVICE_DEPLOYMENTS if name in self.deployed else DEPLOYMENTS
        self._ns.patch(resource, name, {"spec": {"template": self._build_template(name, is_ready)}})

    def switch_failover(self):
        self._ns.activate(self._random.choice(list(self.policies)), self._random.random() < 0.6)

    def write_replicas(self):
        patch = {"spec": {"replicas": self._random.randint(0, 6)}}
        self._ns.patch(DEPLOYMENTS, self._choose_service(), patch, "gitops")

    def _choose_service(self):
        return self._random.choice(list(self.tiers))

    def _build_template(self, name, is_ready=True):
        self._version += 1
        script = {"start_after": "200ms", "never_ready": str(not is_ready).lower()}
        return self._region.template(name, version=str(self._version), **script)
