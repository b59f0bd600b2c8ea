"""The pure placement: tables, and seeded properties."""

import random
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

import pytest

from nodepack import Cluster, InstanceType, Node, Offering, Pool
from nodepack import Workload as PodGroup
from nodepack.requirements import ZONE
from servicescale.api.deployment import ServiceDeployment
from servicescale.api.federated_service import FederatedService, FederatedStatus, MemberProgress, MemberShare
from servicescale.api.member_cluster import MemberCluster, MemberStatus, MemberZone, ZoneAmounts
from servicescale.federation.division import divide
from servicescale.federation.loss import FleetOutages
from servicescale.federation.placement import compute_placement
from servicescale.federation.room import MemberRoom, build_pod
from servicescale.federation.view import FederationView, MemberPods, MemberView
from tests.builders import NOW, after
from tests.federation.objects import build_member_cluster, build_service

NOTHING = ZoneAmounts(cores=0, memory_bytes=0)
POOL = Pool("pool", [InstanceType("large", {"cpu": 8000, "pods": 110}, (Offering("a", "on-demand", 1.0),))])


class Site(NamedTuple):
    """A member with one node of so many cores in each zone. Each pod takes one core."""

    cores: int
    zones: str = "a"
    region: str = "east"
    home: int = 0
    reserve: int = 0
    state: str = ""
    pools: tuple = ()


def place(replicas, sites, **policy):
    service = FederatedService.parse(build_service(replicas, **policy))
    pod = build_pod("shop", service.spec.service)
    members = {}
    rooms = {}
    for name, site in sites.items():
        amounts = dict.fromkeys(("allocatable", "requested", "free"), NOTHING)
        zones = tuple(MemberZone(zone=zone, nodes=1, lost_nodes=0, **amounts) for zone in site.zones)
        cluster = MemberCluster.parse(build_member_cluster(name, site.region, drain=site.state == "drained"))
        members[name] = MemberView(
            replace(cluster, status=MemberStatus(zones=zones)),
            is_selected=site.state != "unselected",
            is_reachable=site.state not in ("lost", "unreachable"),
            is_lost=site.state == "lost",
        )
        nodes = [Node(zone, {"cpu": site.cores * 1000, "pods": 110}, {ZONE: zone}) for zone in site.zones]
        nodes[0] = replace(nodes[0], pods=[PodGroup("web", pod, site.home)])
        rooms[name] = MemberRoom(Cluster(nodes, site.pools), {"cpu": site.reserve * 1000})
    homes = {name: site.home for name, site in sites.items() if site.home}
    status = FederatedStatus(
        shares=tuple(MemberShare(name=name, home=home) for name, home in homes.items()),
        clusters=tuple(MemberProgress(name=name, replicas=home) for name, home in homes.items()),
    )
    return compute_placement(FederationView(replace(service, status=status), members, rooms.__getitem__), NOW)


def list_homes(placement):
    return {name: share.home for name, share in placement.shares.items() if share.home}


@pytest.mark.parametrize(
    ("replicas", "sites", "policy", "expected"),
    [
        (12, {"a": Site(24), "b": Site(24)}, {}, {"a": 6, "b": 6}),
        (12, {"a": Site(24), "b": Site(8)}, {}, {"a": 9, "b": 3}),
        (12, {"a": Site(24), "b": Site(24, reserve=16)}, {}, {"a": 9, "b": 3}),
        (12, {"a": Site(24, home=12), "b": Site(99)}, {}, {"a": 12}),
        (16, {"a": Site(24, home=12), "b": Site(24)}, {}, {"a": 12, "b": 4}),
        (6, {"a": Site(24, home=8), "b": Site(99, home=4)}, {}, {"a": 4, "b": 2}),
        (12, {"a": Site(24), "b": Site(24, state="drained")}, {}, {"a": 12}),
        (12, {"a": Site(24, home=6), "b": Site(24, home=6, state="unselected")}, {}, {"a": 12}),
        (14, {"a": Site(24, home=6), "b": Site(24, home=6, state="unreachable")}, {}, {"a": 8, "b": 6}),
        (4, {"a": Site(99), "b": Site(1)}, {"minClusters": 2}, {"a": 3, "b": 1}),
        (12, {"a": Site(24, home=12), "b": Site(24)}, {"minClusters": 2}, {"a": 6, "b": 6}),
        (2, {"a": Site(24, home=11), "b": Site(24, home=1)}, {"minClusters": 2}, {"a": 1, "b": 1}),
        (2, {"a": Site(99), "b": Site(99), "c": Site(1, region="west")}, {"minRegions": 2}, {"a": 1, "c": 1}),
        (3, {"a": Site(99, "x"), "b": Site(1, "xyz")}, {"minZones": 3}, {"a": 1, "b": 2}),
        (2, {"a": Site(9, "xy"), "b": Site(18, "x")}, {"minZones": 2}, {"a": 1, "b": 1}),
        (12, {"a": Site(12), "b": Site(0, pools=(POOL,))}, {}, {"a": 12}),
        (12, {"a": Site(0), "b": Site(0, pools=(POOL,))}, {}, {"b": 12}),
        (0, {"a": Site(24, home=6)}, {"minClusters": 2}, {}),
    ],
)
def test_replicas_are_divided_by_room_within_the_constraints(replicas, sites, policy, expected):
    placement = place(replicas, sites, **policy)
    assert (list_homes(placement), placement.problem) == (expected, None)


@pytest.mark.parametrize(
    ("replicas", "sites", "policy", "expected", "reason", "message"),
    [
        (1, {}, {}, {}, "NoMembers", "no MemberCluster is selected"),
        (1, {"a": Site(9, state="drained")}, {}, {}, "NoMembers", "no member can take the service; a is drained"),
        (12, {"a": Site(4), "b": Site(5)}, {}, {}, "InsufficientCapacity", "room for 9 of 12 replicas (b 5, a 4)"),
        (99, {"a": Site(9, home=4)}, {}, {"a": 4}, "InsufficientCapacity", "room for 9 of 99 replicas (a 9)"),
        (
            12,
            {"a": Site(8, home=6), "b": Site(8, home=6, state="unselected")},
            {},
            {"a": 8},
            "InsufficientCapacity",
            "",
        ),
        (4, {"a": Site(9), "b": Site(0)}, {"minClusters": 2}, {}, "TooFewClusters", "1 cluster, and minClusters is 2"),
        (1, {"a": Site(9), "b": Site(9)}, {"minClusters": 2}, {}, "TooFewClusters", "1 replica can be placed in 1"),
        (4, {"a": Site(9), "b": Site(9)}, {"minRegions": 2}, {}, "TooFewRegions", "1 region, and minRegions is 2"),
        (4, {"a": Site(9, "xy"), "b": Site(9, "xy")}, {"minZones": 3}, {}, "TooFewZones", "2 zones, and minZones is 3"),
        (6, {"a": Site(9, home=4)}, {"minClusters": 2}, {"a": 6}, "TooFewClusters", ""),
    ],
)
def test_an_impossible_placement_says_why_and_takes_no_room(replicas, sites, policy, expected, reason, message):
    placement = place(replicas, sites, **policy)
    assert (list_homes(placement), placement.problem.reason) == (expected, reason)
    assert message in placement.problem.message


@pytest.mark.parametrize(
    ("state", "near", "expected"),
    [
        ("unreachable", Site(9), {}),
        ("lost", Site(9), {"near": 6}),
        ("lost", Site(4), {"near": 4, "far": 2}),
        ("lost", Site(9, reserve=9), {"near": 2, "far": 4}),
        ("drained", Site(9, reserve=9), {"far": 4}),
    ],
)
def test_cover_goes_to_the_own_region_first_and_only_a_loss_uses_the_failovers_room(state, near, expected):
    placement = place(6, {"gone": Site(9, home=6, state=state), "near": near, "far": Site(4, region="west")})
    assert {name: share.cover for name, share in placement.shares.items() if share.cover} == expected
    assert (list_homes(placement), placement.shares["gone"].displaced) == ({"gone": 6}, sum(expected.values()))


def test_pods_that_a_member_runs_beyond_its_order_are_room_for_its_share():
    raw = build_service()
    deployment = ServiceDeployment.parse(raw | {"spec": raw["spec"]["service"], "status": {"desiredReplicas": 10}})
    member = MemberView(MemberCluster.parse(build_member_cluster("a")), deployment=deployment, pods=MemberPods(10, 10))
    full = MemberRoom(Cluster(), {})
    view = FederationView(FederatedService.parse(build_service(10)), {"a": member}, lambda _name: full)
    assert list_homes(compute_placement(view, NOW)) == {"a": 10}


def test_a_random_placement_is_whole_fits_meets_its_constraints_and_then_stays():
    placed = 0
    for seed in range(40):
        generator = random.Random(seed)
        sites = {name: Site(generator.randint(0, 20), region=generator.choice("ew")) for name in "abcde"}
        replicas = generator.randint(1, 50)
        policy = {"minClusters": generator.randint(1, 4), "minRegions": generator.randint(1, 2)}
        placement = place(replicas, sites, **policy)
        homes = list_homes(placement)
        usable = [site for site in sites.values() if site.cores]
        is_possible = (
            sum(site.cores for site in usable) >= replicas >= max(policy.values())
            and len(usable) >= policy["minClusters"]
            and len({site.region for site in usable}) >= policy["minRegions"]
        )
        assert (placement.problem is None) == is_possible, seed
        if not is_possible:
            continue
        placed += 1
        assert sum(homes.values()) == replicas and len(homes) >= policy["minClusters"], seed
        assert len({sites[name].region for name in homes}) >= policy["minRegions"], seed
        assert all(home <= sites[name].cores for name, home in homes.items()), seed
        grown = {name: site._replace(cores=99, home=homes.get(name, 0)) for name, site in sites.items()}
        assert list_homes(place(replicas, grown, **policy)) == homes, seed
    assert placed > 20


def test_a_division_is_whole_and_within_its_bounds():
    for seed in range(300):
        generator = random.Random(seed)
        weights = {name: generator.randint(0, 12) for name in "abcd"}
        minimums = {name: generator.choice([0, generator.randint(0, weight)]) for name, weight in weights.items()}
        total = generator.randint(sum(minimums.values()), sum(weights.values()))
        parts = divide(total, weights, minimums)
        assert sum(parts.values()) == total, seed
        assert all(minimums[name] <= parts.get(name, 0) <= weights[name] for name in weights), seed


@pytest.mark.parametrize(
    ("others", "lost_at"),
    [
        (["ready"], 120),
        ([0], None),
        (["ready", 5], None),
        (["ready", "ready", 5], 120),
        (["ready", -3600], 120),
        (["ready", 600], 120),
        (["ready", "never reached", "never reached"], 120),
        (["back at 500"], 508),
    ],
)
def test_a_member_is_lost_unless_most_went_with_it(others, lost_at):
    statuses = {
        "ready": MemberStatus(ready_since=after(-9000), nodes=1),
        "back at 500": MemberStatus(ready_since=after(500), nodes=1),
        "never reached": MemberStatus(unreachable_since=NOW),
    }
    clusters = []
    for number, state in enumerate([0, *others]):
        status = statuses.get(state) or MemberStatus(unreachable_since=after(state), nodes=1)
        clusters.append(replace(MemberCluster.parse(build_member_cluster(str(number))), status=status))
    reachable = {cluster.name for cluster in clusters if cluster.status.ready_since}
    found = FleetOutages(clusters, reachable, after(700)).find_loss_time("0", timedelta(minutes=2))
    assert found == (lost_at and after(lost_at))
