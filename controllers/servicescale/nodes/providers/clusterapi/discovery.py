"""Finds a class's MachineDeployments, and reports what each offers or why it cannot be used."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from enum import StrEnum

from nodepack import InstanceType
from servicescale.api.conditions import ConditionUpdate
from servicescale.api.keys import Json, Key
from servicescale.api.model import Model, model
from servicescale.api.nodeclaim import NodeClaim
from servicescale.api.nodeclass import NodeClass
from servicescale.api.nodepool import NodePool
from servicescale.cluster.state.node import convert_taints
from servicescale.nodes.providers.clusterapi import templates
from servicescale.nodes.providers.clusterapi.machine_deployments import MAX_SIZE, MIN_SIZE, Machine, MachineDeployment
from servicescale.nodes.providers.clusterapi.management import ManagementClient
from servicescale.nodes.providers.clusterapi.sampling import GroupNode, NodeSample, build_sample
from servicescale.nodes.providers.interface import RefusedError, Resolved
from servicescale.runtime.client import Api
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import NODE_CLAIMS, NODE_POOLS, NODES

# Enough nodes to tell what is the group's from what someone has put on one node.
_MAX_SAMPLED_NODES = 3
# A condition of the class.
GROUPS_USABLE = "GroupsUsable"


class GroupsReason(StrEnum):
    USABLE = "Usable"
    GROUP_UNUSABLE = "GroupUnusable"


@model
class DiscoveredGroup(Model):
    """One MachineDeployment, as the class's `status.found` lists it."""

    name: str
    replicas: int
    min_size: int | None = None
    max_size: int | None = None
    template: str
    """The MachineDeployment's fingerprint."""
    sample: NodeSample | None = None
    sampled_labels: tuple[str, ...] | None = None
    """The keys of the labels that only the sample predicts."""
    rollout_paused: bool | None = None
    problem: str | None = None


@model
class DiscoveredGroups(Model):
    groups: tuple[DiscoveredGroup, ...] = ()


def parse_discovered_groups(node_class: NodeClass) -> dict[str, DiscoveredGroup]:
    """Return what the class's status records, by name."""
    try:
        discovered = DiscoveredGroups.parse(node_class.status.found or {})
    except ValueError:
        return {}
    return {group.name: group for group in discovered.groups}


async def list_selected_groups(management: ManagementClient) -> list[MachineDeployment]:
    groups = await management.list_groups()
    return [group for group in groups if group.has_opted_in and management.spec.selector.matches(group.labels)]


async def discover_groups(api: Api, management: ManagementClient, node_class: NodeClass) -> Resolved:
    groups = await list_selected_groups(management)
    if not groups:
        raise RefusedError("GroupsNotFound", f"no MachineDeployment that matches has {MIN_SIZE} and {MAX_SIZE}")
    machines = await management.list_machines()
    pools = await _list_pools(api, node_class)
    claims = {raw["metadata"]["uid"]: raw for raw in await api.list_all(NODE_CLAIMS)}
    previous = parse_discovered_groups(node_class)
    instance_types: list[InstanceType] = []
    discovered = []
    for group in groups:
        sample = await _fetch_sample(api, group, machines, claims)
        sample = sample or _find_stored_sample(group, previous.get(group.name))
        problem = group.scaling_blocker
        try:
            _check_taints(group, sample, pools)
            template_status = await _fetch_template_status(management, group)
            instance_types.append(templates.build_instance_type(group, template_status, sample))
        except ValueError as error:
            problem = str(error)
        discovered.append(_describe_group(group, sample, problem))
    images = tuple(sorted({group.image for group in groups}))
    found = DiscoveredGroups(groups=tuple(discovered)).dump()
    return Resolved(instance_types, images, found, conditions=[_build_usable_condition(discovered)])


def _build_usable_condition(groups: Sequence[DiscoveredGroup]) -> ConditionUpdate:
    problems = [f"MachineDeployment {group.name}: {group.problem}" for group in groups if group.problem]
    if problems:
        return ConditionUpdate(GROUPS_USABLE, False, GroupsReason.GROUP_UNUSABLE, ". ".join(problems))
    return ConditionUpdate(GROUPS_USABLE, True, GroupsReason.USABLE)


def _describe_group(group: MachineDeployment, sample: NodeSample | None, problem: str | None) -> DiscoveredGroup:
    limits = group.size_limits
    return DiscoveredGroup(
        name=group.name,
        replicas=group.replicas,
        min_size=limits.min_size if limits else None,
        max_size=limits.max_size if limits else None,
        template=group.fingerprint,
        sample=sample,
        sampled_labels=tuple(templates.list_sampled_label_keys(group, sample)) or None,
        rollout_paused=group.has_paused_spec or None,
        problem=problem,
    )


async def _fetch_template_status(management: ManagementClient, group: MachineDeployment) -> Json:
    try:
        return await management.fetch_template_status(group)
    except ApiError as error:
        # A group whose template we may not read can still be sized from its annotations or from a node.
        if error.status in (400, 403):
            return {}
        raise


async def _list_pools(api: Api, node_class: NodeClass) -> list[NodePool]:
    pools = []
    for raw in await api.list_all(NODE_POOLS):
        with suppress(ValueError):
            pools.append(NodePool.parse(raw))
    return [pool for pool in pools if pool.spec.template.spec.node_class_ref.name == node_class.metadata.name]


def _check_taints(group: MachineDeployment, sample: NodeSample | None, pools: Sequence[NodePool]) -> None:
    """Raise ValueError unless every pool lists the group's taints.

    Planning knows only a pool's taints, so a group with other taints would grow repeatedly for pods that it repels.
    """
    group_taints = templates.parse_taints(group, sample)
    if group_taints and not pools:
        raise ValueError(f"its nodes have the taint {min(group_taints)}, and no NodePool uses this class yet")
    for pool in pools:
        spec = pool.spec.template.spec
        pool_taints = set(convert_taints((*spec.taints, *spec.startup_taints)))
        if missing := group_taints - pool_taints:
            raise ValueError(f"its nodes have the taint {min(missing)}, which NodePool {pool.metadata.name} must list")


async def _fetch_sample(
    api: Api, group: MachineDeployment, machines: Sequence[Machine], claims: Mapping[str, Json]
) -> NodeSample | None:
    """Sample the oldest nodes that have the group's current template. `claims` is by uid."""
    members = [machine for machine in machines if machine.group_name == group.name and not machine.is_deleting]
    # During a rollout, we cannot tell which MachineSet's nodes the next node will resemble.
    if len({machine.machine_set for machine in members}) != 1:
        return None
    candidates = [
        machine for machine in members if machine.node_name and machine.receipt.template in ("", group.fingerprint)
    ]
    candidates.sort(key=lambda machine: (machine.created, machine.name))
    nodes = []
    # An unreadable Node or claim leaves the group with its stored sample.
    with suppress(ValueError):
        for machine in candidates[:_MAX_SAMPLED_NODES]:
            if node := await api.find(NODES, Key("", machine.node_name)):
                claim = claims.get(machine.token)
                nodes.append(GroupNode(node, NodeClaim.parse(claim) if claim else None))
        return build_sample(group, nodes)
    return None


def _find_stored_sample(group: MachineDeployment, previous: DiscoveredGroup | None) -> NodeSample | None:
    if previous and previous.sample and previous.sample.template == group.fingerprint:
        return previous.sample
    return None
