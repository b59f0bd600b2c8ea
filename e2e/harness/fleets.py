"""Seeded random fleets, each planned and then failed over for real, to see whether the plan told the truth."""

import json
import math
import random
import time
from dataclasses import dataclass

from e2e.harness.nodes import OWNER
from e2e.harness.region import ZONE
from e2e.harness.waiting import eventually
from servicescale.api.keys import Key
from servicescale.runtime.resources import FAILOVERS, NODES, PODS

_CPUS = (0.25, 0.5, 0.5, 1, 1, 1.5, 2, 3)
_GIB_PER_CPU = (1, 2, 4, 6)
# The scheduler tries a pod again within 10 s of room appearing.
_QUIET_SECONDS = 12


@dataclass
class FleetOutcome:
    seed: int
    plan: dict
    stranded: int
    shed: int


class FleetCase:
    def __init__(self, region, seed):
        self.region = region
        self.ns = region.ns
        self.seed = seed
        self.random = random.Random(seed)
        # The count of every service on a normal day, and that of each raised service in the failover.
        self.normal = {}
        self.wanted = {}

    def run(self):
        name = self._prepare()
        planned = self.ns.cluster.cli("failover", "plan", name, "-o", "json", check=False)
        plan = json.loads(planned.stdout)
        assert planned.returncode == (not plan["viable"]), planned.stderr
        stranded = self._fail_over(name)
        not_raised = self.normal.keys() - self.wanted.keys()
        shed = sum(self.normal[service] - self.ns.replicas(service) for service in not_raised)
        return FleetOutcome(self.seed, plan, stranded, shed)

    def _prepare(self):
        """Return the Failover's name, once the fleet runs."""
        percent = self._build()
        name = self.region.failover(
            scaleUp=[{"tiers": [0, 1], "percent": percent}],
            shed=[{"tiers": [5], "keepPercent": 0}, {"tiers": [3, 4], "keepPercent": self.random.choice((0, 25, 50))}],
        )
        self._wait_settled()
        # The status tells the plan whether sheds are steered.
        self.ns.wait_status(FAILOVERS, name, phase="Standby")
        return name

    def _fail_over(self, name):
        self.ns.activate(name)
        eventually(lambda: self.ns.get(FAILOVERS, name)["status"].get("capacity"))
        return self._wait_outcome()

    def _build(self):
        rng = self.random
        sizes = []
        for index in range(rng.randint(4, 8)):
            sizes.append(rng.choice((4, 8, 8, 16)))
            self.region.node(sizes[-1], "abc"[index % 3], special=index > 2 and rng.random() < 0.3)
        self._add_spare_nodes()
        self.region.wait_nodes()
        used = sum(sizes) * rng.uniform(0.7, 0.95)
        percent = rng.choice((150, 200, 200, 250, 300))
        critical = used * rng.uniform(0.15, 0.45)
        steady = used * rng.uniform(0, 0.15)
        shares = [((0, 1), critical, rng.randint(2, 4)), ((2,), steady, 1), ((3, 4, 5), used - critical - steady, 4)]
        for tiers, cores, services in shares:
            for _ in range(services):
                name = f"service-{len(self.normal)}"
                tier = rng.choice(tiers)
                cpu = rng.choice(_CPUS)
                self.normal[name] = count = min(12, max(1, round(cores / services / cpu)))
                memory = f"{int(cpu * rng.choice(_GIB_PER_CPU) * 1024)}Mi"
                rules = self._choose_rules(name, fits_one_per_node=count * percent / 100 <= len(sizes))
                self.region.service(name, count, tier, cpu=str(cpu), memory=memory, **rules)
                if tier < 2:
                    self.wanted[name] = math.ceil(count * percent / 100)
        return percent

    def _add_spare_nodes(self):
        """Add nodes that the load is not chosen for."""

    def _choose_rules(self, name, fits_one_per_node):
        selector = {"matchLabels": {"app": name}}
        spread = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}
        term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": selector}
        apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        choices = [{}] * 4 + [
            {"on": {ZONE: self.random.choice("abc")}},
            {"spec": {"topologySpreadConstraints": [spread]}},
        ]
        if fits_one_per_node:
            choices.append({"spec": {"affinity": apart}})
        rules = self.random.choice(choices)
        return rules | {"tolerates": self.random.random() < 0.5}

    def _wait_settled(self):
        def check():
            pods = self.region.pods()
            return {name: pods[name, "Running"] + pods[name, "Unschedulable"] for name in self.normal} == self.normal

        eventually(check)

    def _wait_outcome(self):
        """Return how many critical pods do not run, once none is left or nothing has moved for a while."""
        last, changed_at = None, time.monotonic()

        def check():
            nonlocal last, changed_at
            pods = self.region.pods()
            # Tier 1 may give back part of its raise, so the counts are read and not assumed.
            counts = {name: self.ns.replicas(name) for name in self.wanted}
            exist = all(pods[name, "Running"] + pods[name, "Unschedulable"] == n for name, n in counts.items())
            if pods != last or not exist or any(state == "Moving" for _, state in pods):
                last, changed_at = pods, time.monotonic()
            stranded = sum(count - pods[name, "Running"] for name, count in self.wanted.items())
            time.sleep(0.3)
            return [stranded] if not stranded or time.monotonic() > changed_at + _QUIET_SECONDS else None

        return eventually(check, 240)[0]


class OversizedFleetCase(FleetCase):
    """The same fleet with room to spare in every zone, cut down to those that `failover size` keeps."""

    def run(self):
        """Return the answer of `size`, and how many critical pods the failover then left without a node."""
        name = self._prepare()
        sized = self.ns.cluster.cli("failover", "size", name, "-o", "json", check=False)
        size = json.loads(sized.stdout)
        assert sized.returncode == (not size["viable"]), sized.stderr
        nodes = self.ns.cluster.list_all(NODES, params={"labelSelector": f"{OWNER}={self.ns.namespace}"})
        own = {node["metadata"]["name"] for node in nodes}
        # The sandbox's own nodes are in the answer too, and no pod of this fleet may run there.
        size |= {"currentNodes": len(own), "remove": sorted(own.intersection(size["remove"]))}
        if not size["viable"]:
            return size, None
        self._remove_nodes(size["remove"])
        self.region.wait_running(**self.normal)
        return size, self._fail_over(name)

    def _add_spare_nodes(self):
        # A raised service may be tied to any zone, and needs large gaps there.
        for zone in "abc" * 2:
            self.region.node(16, zone)

    def _remove_nodes(self, names):
        for name in names:
            self.ns.cluster.delete(NODES, Key("", name))
        # With an odd seed the other pods move too, as they would in the rollouts that follow.
        for pod in self.ns.all(PODS):
            if pod["spec"].get("nodeName") in names or self.seed % 2:
                self.ns.delete(PODS, pod["metadata"]["name"], gracePeriodSeconds=0)
