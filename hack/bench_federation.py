#!/usr/bin/env python3
"""Measure the federation's placement, and count the writes of a fleet at rest.

    python -m hack.bench_federation [--services 4000] [--members 50]

The first part times the pure decision for every service in turn, each with the room that those before it have left.
The second runs the controllers over in-memory API servers, on virtual time. Exits 1 if a target is missed.
"""

import argparse
import random
import sys
import time

from nodepack import Cluster, Node, Pod
from nodepack import Workload as PodGroup
from nodepack.requirements import ZONE
from servicescale.api import times
from servicescale.api.federated_service import FederatedService
from servicescale.api.member_cluster import MemberCluster
from servicescale.federation.decision import decide_step
from servicescale.federation.room import MemberRoom
from servicescale.federation.view import FederationView, MemberView
from servicescale.runtime.resources import FEDERATED_SERVICES
from tests.fakes import FakeEnvironment
from tests.federation.fleet import FakeFleet
from tests.federation.objects import build_member_cluster, build_service, build_template

MAX_PLACEMENT_SECONDS = 10
NODES_PER_MEMBER = 100
REGIONS = 5
# Virtual time, in which each watch is renewed and each member's capacity is measured several times.
STEADY_SECONDS = 120


def build_room(generator: random.Random) -> MemberRoom:
    nodes = []
    for number in range(NODES_PER_MEMBER):
        others = PodGroup("others", Pod({"cpu": 1000, "memory": 2**32}), generator.randint(0, 32))
        allocatable = {"cpu": 64_000, "memory": 2**38, "pods": 110}
        nodes.append(Node(f"node-{number}", allocatable, {ZONE: "abc"[number % 3]}, pods=[others]))
    failover_reserve = generator.choice([{}, {"cpu": 500_000}])
    return MemberRoom(Cluster(nodes), failover_reserve)


def build_random_service(generator: random.Random, number: int) -> FederatedService:
    """A tenth of the services allow one pod a node, and half ask for a spread."""
    name = f"service-{number}"
    template = build_template(cpu=f"{generator.randint(1, 20) * 100}m")
    template["spec"]["containers"][0]["resources"]["requests"]["memory"] = f"{generator.randint(1, 32) * 128}Mi"
    if number % 10 == 0:
        term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "web"}}}
        template["spec"]["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    spread = {"minClusters": 2, "minZones": 3, "minRegions": 2} if number % 2 else {}
    return FederatedService.parse(build_service(generator.choice([3, 6, 12, 30, 60]), name, template, **spread))


def measure_placement(service_count: int, member_count: int) -> float:
    generator = random.Random(0)
    members = {}
    rooms = {}
    for number in range(member_count):
        name = f"member-{number}"
        members[name] = MemberView(MemberCluster.parse(build_member_cluster(name, f"region-{number % REGIONS}")))
        rooms[name] = build_room(generator)
    services = [build_random_service(generator, number) for number in range(service_count)]

    now = times.now()
    placed = 0
    started = time.process_time()
    for service in services:
        view = FederationView(service, members, rooms.__getitem__)
        for entry in decide_step(view, now).status.clusters:
            rooms[entry.name].reserve(view.pod, entry.replicas)
            placed += entry.replicas
    seconds = time.process_time() - started
    wanted = sum(service.spec.replicas for service in services)
    if placed != wanted:
        sys.exit(f"only {placed} of {wanted} replicas were placed; give it more members")
    print(f"{service_count} services, {placed} replicas, {member_count} members: {seconds:.1f} s of CPU")
    return seconds


def count_steady_writes(service_count: int, member_count: int) -> int:
    """Each service has two replicas."""
    cores = 4 * service_count // member_count + 1
    with FakeEnvironment() as env:
        fleet = FakeFleet(env, **{f"member-{number}": cores for number in range(member_count)})
        for number in range(service_count):
            fleet.create(2, f"service-{number}")
        fleet.start()
        env.advance(STEADY_SECONDS)
        outcomes = {raw["status"].get("workflowStatus") for raw in fleet.hub.list(FEDERATED_SERVICES)}
        if outcomes != {"Success"}:
            sys.exit(f"the fleet did not settle: {outcomes}")
        before = fleet.count_writes()
        env.advance(STEADY_SECONDS)
        fleet.process.restart()
        env.advance(STEADY_SECONDS)
        writes = fleet.count_writes() - before
    print(f"{2 * STEADY_SECONDS} s at rest, with a restart of the hub: {writes} writes")
    return writes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--services", type=int, default=4000)
    parser.add_argument("--members", type=int, default=50)
    arguments = parser.parse_args()
    seconds = measure_placement(arguments.services, arguments.members)
    writes = count_steady_writes(arguments.services, arguments.members)
    if seconds > MAX_PLACEMENT_SECONDS or writes:
        sys.exit(f"the targets are {MAX_PLACEMENT_SECONDS} s and no write")


if __name__ == "__main__":
    main()
