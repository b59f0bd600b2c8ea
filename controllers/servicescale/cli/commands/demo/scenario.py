"""The demo's steps, and the counts that each step must end at."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence

from rich.text import Text

from nodepack.requirements import INSTANCE_TYPE
from servicescale.api.errors import UserError
from servicescale.api.failover import Phase
from servicescale.api.keys import Json, Key
from servicescale.api.meta import Meta
from servicescale.api.scale import AUTOSCALER, Intent, ServiceScale
from servicescale.api.wording import pluralize
from servicescale.cli.commands.demo import fleet
from servicescale.cli.commands.demo.fleet import FAILOVER_NAME, NAMESPACE
from servicescale.cli.commands.failover import actions
from servicescale.cli.support import terminal
from servicescale.cli.support.groups import GroupOptions, select_groups
from servicescale.intents.writer import write_intents
from servicescale.operations.failover.assumptions import AssumptionFlags
from servicescale.operations.failover.incident import IncidentRequest
from servicescale.runtime import manager
from servicescale.runtime.client import Api
from servicescale.runtime.resources import (
    DEPLOYMENTS,
    FAILOVERS,
    NAMESPACES,
    NODE_CLAIMS,
    NODE_CLASSES,
    NODE_POOLS,
    NODES,
    PODS,
    SERVICE_DEPLOYMENTS,
    SERVICE_SCALES,
)

_STEP_TIMEOUT_SECONDS = 90
_POLL_SECONDS = 0.25


async def run_controllers(api: Api, *, elect: bool) -> None:
    # The controllers run in this process, so that they cannot outlive the demo. Only their errors are printed.
    logging.getLogger("servicescale").setLevel(logging.ERROR)
    groups = select_groups(("scale", "deployment", "failover", "nodes"), GroupOptions(heal_scope="governed"))
    await manager.run(api, groups, manager.ManagerSettings(elect=elect), asyncio.Event())


async def run_steps(api: Api, pause_seconds: float = 0) -> None:
    async def begin_step(heading: str) -> None:
        await asyncio.sleep(pause_seconds)
        _show_step(heading)

    _show_step("1. A normal day. Each pod takes one core, an autoscaler wants 3 of search, and all 24 cores are taken.")
    await _create_fleet(api)
    declared = {service.name: service.replicas for service in fleet.SERVICES}
    await _wait_for_counts(api, declared, launched_nodes=0)
    await _set_intent(api, "search", AUTOSCALER, Intent(replicas=3))
    normal = declared | {"search": 3}
    await _check_and_show(api, normal, launched_nodes=0)

    await begin_step(
        "2. Could this cluster carry the other region's traffic? Tiers 0 and 1 would double; payments allows 3."
    )
    terminal.show(f"$ servicescale failover plan {FAILOVER_NAME}")
    await actions.plan(api, FAILOVER_NAME, IncidentRequest(), AssumptionFlags(), (), None)

    await begin_step("3. The other region is lost. Of the 12 pods that may be shed, only the 8 that are needed go.")
    await _start_failover(api, IncidentRequest(), "--yes")
    engaged = normal | {"checkout": 8, "payments": 3, "search": 6, "reports": 2, "training": 0}
    await _check_and_show(api, engaged, launched_nodes=0)

    await begin_step(
        "4. Checkout needs 7 more. The last 4 pods are shed, and search lends 3 until a new node is ready."
    )
    await _start_failover(api, IncidentRequest(percent={"0": 375}), "--percent 0=375 --yes")
    await _check_and_show(api, engaged | {"checkout": 15, "reviews": 1, "reports": 1}, launched_nodes=1)

    await begin_step(
        "5. The region is back. Counts are recomputed, so reviews gets the 3 that its owner asked for meanwhile."
    )
    await api.merge_patch(SERVICE_DEPLOYMENTS, Key(NAMESPACE, "reviews"), {"spec": {"replicas": 3}})
    await _stop_failover(api)
    restored = normal | {"reviews": 3}
    await _check_and_show(api, restored, launched_nodes=None)

    await begin_step("6. Consolidation moves the pods off the new node, and removes it.")
    await _wait_for_counts(api, restored, launched_nodes=0)
    await _show_nodes(api)


async def _create_fleet(api: Api) -> None:
    await api.create(NAMESPACES, {"metadata": {"name": NAMESPACE}})
    await api.apply(FAILOVERS, fleet.FAILOVER)
    await api.apply(NODE_CLASSES, fleet.NODE_CLASS)
    await api.apply(NODE_POOLS, fleet.NODE_POOL)
    for service in fleet.SERVICES:
        await api.apply(SERVICE_DEPLOYMENTS, fleet.build_service_deployment(service))


async def _start_failover(api: Api, request: IncidentRequest, shown_flags: str) -> None:
    terminal.show(f"$ servicescale failover start {FAILOVER_NAME} {shown_flags}")
    await actions.start(api, FAILOVER_NAME, request, actions.WaitOptions(wait=False), yes=True)
    await actions.follow_progress(api, FAILOVER_NAME, Phase.ACTIVE, _STEP_TIMEOUT_SECONDS)


async def _stop_failover(api: Api) -> None:
    terminal.show(f"$ servicescale failover stop {FAILOVER_NAME}")
    await actions.stop(api, FAILOVER_NAME, None, actions.WaitOptions(wait=False))
    await actions.follow_progress(api, FAILOVER_NAME, Phase.STANDBY, _STEP_TIMEOUT_SECONDS)


async def _set_intent(api: Api, name: str, writer: str, intent: Intent) -> None:
    raw = await api.get(SERVICE_SCALES, Key(NAMESPACE, name))
    await write_intents(api, Meta.parse(raw["metadata"]), {writer: intent}, if_unchanged=False)


def find_wrong_counts(expected: Mapping[str, int], deployments: Sequence[Json]) -> list[str]:
    """Compare with what Kubernetes itself reports, and not with our own status."""
    deployments_by_name = {raw["metadata"]["name"]: raw for raw in deployments}
    problems = []
    for name, count in expected.items():
        deployment = deployments_by_name.get(name)
        if deployment is None:
            problems.append(f"{name} should run {count}, but is missing")
            continue
        replicas = deployment["spec"]["replicas"]
        ready = deployment.get("status", {}).get("readyReplicas", 0)
        if replicas != count or ready != count:
            problems.append(f"{name} should run {count}, but asks for {replicas} with {ready} ready")
    return problems


async def _wait_for_counts(api: Api, expected: Mapping[str, int], launched_nodes: int | None) -> list[ServiceScale]:
    """Wait for these counts, and for this many nodes from the pool. None accepts any number of nodes."""
    deadline = time.monotonic() + _STEP_TIMEOUT_SECONDS
    while True:
        problems = find_wrong_counts(expected, await api.list_all(DEPLOYMENTS, NAMESPACE))
        claims = await api.list_all(NODE_CLAIMS)
        if launched_nodes is not None and len(claims) != launched_nodes:
            problems.append(f"the pool should have {pluralize(launched_nodes, 'node')}, but has {len(claims)}")
        scales = [ServiceScale.parse(raw) for raw in await api.list_all(SERVICE_SCALES, NAMESPACE)]
        reported = {scale.metadata.name: scale.status.ready_replicas for scale in scales if scale.is_observed}
        if not problems and reported != expected:
            problems.append(f"the ServiceScales report {reported}")
        if not problems:
            return scales
        if time.monotonic() > deadline:
            raise UserError(f"the demo failed: {'; '.join(problems)}")
        await asyncio.sleep(_POLL_SECONDS)


async def _check_and_show(api: Api, expected: Mapping[str, int], launched_nodes: int | None) -> None:
    scales = await _wait_for_counts(api, expected, launched_nodes)
    statuses = {scale.metadata.name: scale.status for scale in scales}
    rows = []
    for service in fleet.SERVICES:
        status = statuses[service.name]
        tier = "-" if service.tier is None else service.tier
        rows.append([service.name, tier, status.ready_replicas, status.decided_by, status.intents])
    terminal.show_table(["SERVICE", "TIER", "PODS", "DECIDED BY", "INTENTS"], rows)
    await _show_nodes(api)


def _show_step(heading: str) -> None:
    terminal.out.print(Text(f"\n{heading}", style="bold"))


async def _show_nodes(api: Api) -> None:
    pods = [pod for pod in await api.list_all(PODS, NAMESPACE) if "deletionTimestamp" not in pod["metadata"]]
    pod_counts = Counter(pod["spec"].get("nodeName") for pod in pods)
    entries = []
    for node in await api.list_all(NODES):
        name = node["metadata"]["name"]
        entry = f"{name} {pod_counts[name]}"
        # Only a node that the pool launched has an instance type.
        if instance_type := node["metadata"]["labels"].get(INSTANCE_TYPE):
            entry += f" (a new {instance_type})"
        entries.append(entry)
    terminal.show(f"Pods by node: {', '.join(entries)}")
