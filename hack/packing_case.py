"""Reads a case of the packing benchmark as plain numbers, for `packing_bound`.

The rules are those of the benchmark's checker: one NodePool, on-demand prices, every type in every zone, and every
DaemonSet on every node. A constraint that is not recognized is left out, which can only lower a bound.
"""

from collections import Counter
from typing import Any, NamedTuple

from nodepack.quantity import parse_quantity

Json = dict[str, Any]


class CaseWorkload(NamedTuple):
    size: tuple[int, ...]
    """What one pod requests of each resource."""
    replicas: int
    is_spread: bool = False
    """Whether its counts in the zones may differ by one at most."""


class CaseNodeType(NamedTuple):
    room: tuple[int, ...]
    """What the DaemonSets leave of each resource."""
    price: float


class PackingCase(NamedTuple):
    workloads: list[CaseWorkload]
    node_types: list[CaseNodeType]
    zones: int


def read_packing_case(items: list[Json], catalog: Json) -> PackingCase:
    pools = [item for item in items if item["kind"] == "NodePool"]
    if len(pools) != 1:
        raise ValueError(f"a case needs one NodePool, and this has {len(pools)}")
    requirements = pools[0]["spec"]["template"]["spec"]["requirements"]
    deployments = [item for item in items if item["kind"] == "Deployment"]
    daemon_requests = sum((read_requests(item) for item in items if item["kind"] == "DaemonSet"), Counter())
    resources = sorted({resource for deployment in deployments for resource in read_requests(deployment)})

    workloads = []
    for deployment in deployments:
        requests = read_requests(deployment)
        size = tuple(requests[resource] for resource in resources)
        workloads.append(CaseWorkload(size, deployment["spec"]["replicas"], is_spread_over_zones(deployment)))

    node_types = []
    for instance_type in catalog["instanceTypes"]:
        labels = instance_type["labels"] | {"karpenter.sh/capacity-type": "on-demand"}
        if all(meets_requirement(labels, requirement) for requirement in requirements):
            allocatable = parse_resources(instance_type["allocatable"])
            room = tuple(allocatable[resource] - daemon_requests[resource] for resource in resources)
            node_types.append(CaseNodeType(room, instance_type["prices"]["on-demand"]))
    return PackingCase(workloads, node_types, len(catalog["zones"]))


def parse_resources(quantities: Json) -> Counter[str]:
    return Counter({resource: parse_quantity(resource, quantity) for resource, quantity in quantities.items()})


def read_requests(workload: Json) -> Counter[str]:
    requests = Counter(pods=1)
    for container in workload["spec"]["template"]["spec"]["containers"]:
        requests.update(parse_resources(container["resources"]["requests"]))
    return requests


def is_spread_over_zones(deployment: Json) -> bool:
    template = deployment["spec"]["template"]
    own_spread = {
        "maxSkew": 1,
        "topologyKey": "topology.kubernetes.io/zone",
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": template["metadata"]["labels"]},
    }
    return own_spread in template["spec"].get("topologySpreadConstraints", ())


def meets_requirement(labels: dict[str, str], requirement: Json) -> bool:
    value = labels.get(requirement["key"])
    # A label that the type lacks may be the node's own, such as its zone.
    if value is None:
        return True
    if requirement["operator"] == "In":
        return value in requirement["values"]
    if requirement["operator"] == "Gt":
        return int(value) > int(requirement["values"][0])
    return True
