"""The nodes that a set of manifests needs, computed with no cluster."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from nodepack import NewNode, Plan, pack
from nodepack.plan import count_by_reservation
from servicescale.api.errors import InputError
from servicescale.api.keys import Json
from servicescale.catalog.builtin import build_default_pools, load_builtin_catalog
from servicescale.catalog.file import read_catalog
from servicescale.cluster.snapshot import snapshot
from servicescale.manifests.reader import read_manifests
from servicescale.manifests.text import describe_input
from servicescale.operations.reporting import Reporter

BUILTIN_CATALOG_NOTICE = "No --catalog: using the built-in one, a few EC2 families at approximate us-east-1 prices."


class PackResult(NamedTuple):
    plan: Plan
    solve_seconds: float

    def count_unschedulable(self) -> Counter[tuple[str, str]]:
        """Return the number of pods by workload and reason."""
        counts: Counter[tuple[str, str]] = Counter()
        for pods in self.plan.unschedulable:
            counts[pods.workload, pods.reason] += pods.count
        return counts

    def count_reserved_nodes(self) -> int:
        return count_by_reservation(self.plan.new_nodes).total()

    def dump(self) -> Json:
        plan = self.plan
        return {
            "costPerHour": round(plan.cost_per_hour, 6),
            "reservedNodes": self.count_reserved_nodes(),
            "solveSeconds": round(self.solve_seconds, 4),
            "nodes": [dump_new_node(node) | {"alternatives": _list_alternatives(node)} for node in plan.new_nodes],
            "existingNodes": [{"name": name, "pods": dict(pods)} for name, pods in plan.existing.items()],
            "unschedulable": [
                {"workload": workload, "count": count, "reason": reason}
                for (workload, reason), count in self.count_unschedulable().items()
            ],
        }


def pack_files(files: Sequence[str], catalog_file: str | None, reporter: Reporter, *, preferences: bool) -> PackResult:
    manifests = read_manifests(files)
    if not manifests:
        names = ", ".join(map(describe_input, files))
        raise InputError(f"{names}: holds no Kubernetes object")
    instance_types = load_builtin_catalog() if catalog_file is None else read_catalog(catalog_file)

    started = time.perf_counter()
    inputs = snapshot(manifests, instance_types)
    pools = inputs.cluster.pools if inputs.has_node_pools else build_default_pools(instance_types)
    plan = pack(inputs.pending, replace(inputs.cluster, pools=pools), preferences=preferences)
    solve_seconds = time.perf_counter() - started

    if catalog_file is None:
        reporter.info(BUILTIN_CATALOG_NOTICE)
    if not inputs.has_node_pools:
        reporter.info("No NodePool: using the built-in pools, which prefer on-demand amd64 nodes.")
    if inputs.skipped:
        counts = ", ".join(f"{count} {kind}" for kind, count in sorted(inputs.skipped.items()))
        reporter.info(f"Skipped: {counts}.")
    for warning in inputs.warnings:
        reporter.warn(warning)
    return PackResult(plan, solve_seconds)


def dump_new_node(node: NewNode) -> Json:
    dumped: Json = {
        "instanceType": node.instance_type,
        "zone": node.zone,
        "capacityType": node.capacity_type,
        "nodePool": node.pool,
        "pricePerHour": node.price,
        "pods": dict(node.pods),
    }
    if node.reservation_id:
        dumped["capacityReservationID"] = node.reservation_id
    return dumped


def _list_alternatives(node: NewNode) -> list[str]:
    """The first of a node's choices is the planned instance type itself."""
    instance_types = list(dict.fromkeys(choice.instance_type for choice in node.choices))
    return instance_types[1:]
