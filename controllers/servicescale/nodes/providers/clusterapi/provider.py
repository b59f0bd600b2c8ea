"""Cluster API behind the provider interface."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from nodepack.requirements import INSTANCE_TYPE
from servicescale.api import times
from servicescale.api.errors import UserError
from servicescale.api.nodeclaim import ADOPTS, NodeClaim
from servicescale.api.nodeclass import NodeClass
from servicescale.api.nodeclass.sandbox import OfferingPattern
from servicescale.nodes.providers.clusterapi import adoption, resizing
from servicescale.nodes.providers.clusterapi.discovery import (
    discover_groups,
    list_selected_groups,
    parse_discovered_groups,
)
from servicescale.nodes.providers.clusterapi.machine_deployments import (
    DELETE_MACHINE,
    TOKEN,
    Machine,
    MachineDeployment,
)
from servicescale.nodes.providers.clusterapi.management import ManagementClient
from servicescale.nodes.providers.clusterapi.replacement import SUCCEEDS, ensure_successor_claim
from servicescale.nodes.providers.clusterapi.resizing import MachineRemovalAction, MachineRemovalStep
from servicescale.nodes.providers.interface import (
    PREDICTED_LABELS,
    Instance,
    InterruptionEvent,
    Launch,
    OutOfStockError,
    Provider,
    ProviderError,
    RefusedError,
    Resolved,
    UnclaimedInstances,
)
from servicescale.runtime.client import Api
from servicescale.runtime.clock import SYSTEM_CLOCK, Clock
from servicescale.runtime.credentials import Credentials
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import NODE_CLAIMS

_POLL_SECONDS = 5


class _WriteConflictError(ProviderError):
    """The object changed between our read and our write, which Cluster API's own status writes often cause."""


class ClusterApiProvider(Provider):
    refresh_seconds = 10

    def __init__(self, api: Api, kubeconfig: str | None = None, clock: Clock = SYSTEM_CLOCK) -> None:
        """`kubeconfig` names the management cluster, if that is not the cluster of `api`."""
        self._api = api
        self._kubeconfig = kubeconfig
        self._clock = clock
        self._remote_api: Api | None = None
        # A resourceVersion guards every write. The lock only keeps our own writes from conflicting.
        self._resize_lock = asyncio.Lock()
        # By token, the better groups that could not grow when the claim was launched.
        self._shortages: dict[str, tuple[OfferingPattern, ...]] = {}

    async def resolve(self, node_class: NodeClass) -> Resolved:
        async with self._open_management(node_class) as management:
            return await discover_groups(self._api, management, node_class)

    async def launch(self, launch: Launch) -> Instance | None:
        if launch.claim.is_adopted:
            return await self._adopt(launch)
        machine = None
        with suppress(_WriteConflictError):
            async with self._open_management(launch.node_class) as management:
                machine = await management.find_machine(launch.token)
                if machine is None or machine.is_deleting:
                    async with self._resize_lock:
                        machine = await self._advance_launch(management, launch)
        if machine is None:
            return None
        if machine.failure_message:
            raise ProviderError("MachineFailed", f"Machine {machine.name}: {machine.failure_message}")
        if not machine.provider_id:
            return None
        return replace(_build_instance(machine, launch.node_class), out_of_stock=self._shortages.pop(launch.token, ()))

    async def _adopt(self, launch: Launch) -> Instance | None:
        metadata = launch.claim.metadata
        try:
            async with self._open_management(launch.node_class) as management, self._resize_lock:
                machine = await adoption.adopt_machine(management, launch, metadata.annotations[ADOPTS])
        except _WriteConflictError:
            return None
        except RefusedError as error:
            # A refusal would back the pool off, though no launch has failed.
            raise ProviderError(error.reason, str(error)) from error
        if machine is None:
            await self._api.delete(NODE_CLAIMS, metadata.key, {"preconditions": {"uid": metadata.uid}})
            return None
        return _build_instance(machine, launch.node_class)

    async def list_unclaimed(self, node_class: NodeClass) -> Sequence[UnclaimedInstances]:
        async with self._open_management(node_class) as management:
            groups = await list_selected_groups(management)
            machines = await management.list_machines()
        unclaimed = []
        for group in groups:
            members = [machine for machine in machines if machine.group_name == group.name]
            if provider_ids := [machine.provider_id for machine in adoption.list_adoptable(group, members)]:
                unclaimed.append(UnclaimedInstances(group.name, provider_ids, adoption.count_adoptable(group)))
        return unclaimed

    async def release(self, node_class: NodeClass, token: str) -> None:
        async with self._open_management(node_class) as management, self._resize_lock:
            await adoption.release_claim(management, token)

    async def _advance_launch(self, management: ManagementClient, launch: Launch) -> Machine | None:
        """Take one step: give the claim a replica, or assign a new Machine to a claim that has a replica."""
        groups = await management.list_groups()
        if group := _find_group_with_claim(groups, launch.token):
            return await _assign_machine(management, group, launch)
        predecessor = launch.claim.metadata.annotations.get(SUCCEEDS)
        group = _find_group_with_claim(groups, predecessor) if predecessor else None
        if predecessor and group:
            ledger = group.ledger.remove_claim(predecessor).add_claim(launch.token)
            await management.update_group(group, ledger)
        else:
            await self._scale_up(management, groups, launch)
        return None

    async def _scale_up(
        self, management: ManagementClient, groups: Sequence[MachineDeployment], launch: Launch
    ) -> None:
        """Add a replica to the best group that can grow."""
        groups_by_name = {group.name: group for group in groups}
        shortages: list[OfferingPattern] = []
        for choice in launch.choices:
            group = groups_by_name.get(choice.instance_type)
            if group and group.can_grow:
                self._shortages[launch.token] = tuple(shortages)
                machines = await management.list_group_machines(group)
                ledger = resizing.build_scale_up_ledger(group, machines, launch.token)
                await management.update_group(group, ledger, replica_change=1)
                return
            shortages.append(OfferingPattern(instance_type=choice.instance_type))
        raise OutOfStockError("every suitable MachineDeployment is paused or at its maximum size", shortages)

    async def instances(self, node_class: NodeClass) -> Sequence[Instance]:
        machines = await self._list_launched_machines(node_class)
        # Garbage collection does not drain, so it must never see a Machine that we did not launch.
        launched = [machine for machine in machines if not (machine.is_deleting or machine.receipt.adopted)]
        return [_build_instance(machine) for machine in launched]

    async def is_gone(self, node_class: NodeClass, provider_id: str) -> bool:
        # Unlike a cloud's list, this list is consistent, so it can be trusted once the Cluster is known to be here.
        async with self._open_management(node_class) as management:
            machines = await management.list_machines()
        return all(machine.provider_id != provider_id for machine in machines)

    async def terminate(self, node_class: NodeClass, token: str, provider_id: str | None) -> bool:
        self._shortages.pop(token, None)
        may_create_successor = provider_id is not None and node_class.metadata.deletion_timestamp is None
        try:
            async with self._open_management(node_class) as management, self._resize_lock:
                if provider_id is None and await _cancel_adoption(management, token):
                    return True
                return await self._advance_removal(management, token, may_create_successor)
        except _WriteConflictError:
            return False

    async def _advance_removal(self, management: ManagementClient, token: str, may_create_successor: bool) -> bool:
        """Take one step, and return whether the claim's replica and Machine are both gone."""
        groups = await management.list_groups()
        machine = await management.find_machine(token)
        group = _find_group_with_claim(groups, token)
        if group is None:
            if machine is None:
                return True
            group = next((group for group in groups if group.name == machine.group_name), None)
            if group is None:
                # The Machine has outlived its MachineDeployment.
                if not machine.is_deleting:
                    await management.delete_machine(machine)
                return False
        machines = await management.list_group_machines(group)
        step = resizing.plan_removal(group, machines, token, may_create_successor=may_create_successor)
        if step.action is MachineRemovalAction.CREATE_SUCCESSOR:
            has_successor = await ensure_successor_claim(self._api, token)
            if not has_successor:
                step = resizing.plan_removal(group, machines, token, may_create_successor=False)
        await self._apply_removal_step(management, group, token, step)
        return step.action is MachineRemovalAction.DONE

    async def _apply_removal_step(
        self, management: ManagementClient, group: MachineDeployment, token: str, step: MachineRemovalStep
    ) -> None:
        if step.blocker:
            raise ProviderError("GroupBusy", step.blocker)
        match step.action:
            case MachineRemovalAction.DELETE_MACHINE if step.machine:
                await management.delete_machine(step.machine)
            case MachineRemovalAction.SCALE_DOWN:
                if step.machine and not step.machine.is_marked_for_deletion:
                    mark = {DELETE_MACHINE: times.format_time(self._clock.now())}
                    await management.patch_machine_metadata(step.machine, {"annotations": mark})
                await management.update_group(group, group.ledger.remove_claim(token), replica_change=-1)
            case MachineRemovalAction.REMOVE_FROM_LEDGER:
                await management.update_group(group, group.ledger.remove_claim(token))

    def drift(self, node_class: NodeClass, claim: NodeClaim) -> str | None:
        group_name = claim.metadata.labels.get(INSTANCE_TYPE, "")
        group = parse_discovered_groups(node_class).get(group_name)
        launched_template = (claim.status.details or {}).get("template")
        # While its rollout is paused, a group would replace a Machine with one of the old template.
        if group and not group.rollout_paused and launched_template and launched_template != group.template:
            return "TemplateDrifted"
        return None

    async def notices(self, node_class: NodeClass) -> AsyncIterator[InterruptionEvent]:
        while True:
            for machine in await self._list_launched_machines(node_class):
                if machine.is_deleting:
                    message = f"Machine {machine.name} is being deleted"
                    yield InterruptionEvent(machine.provider_id, "ScheduledChange", message)
            await self._clock.sleep(_POLL_SECONDS)

    async def close(self) -> None:
        if remote_api := self._remote_api:
            self._remote_api = None
            await remote_api.credentials.close()

    async def _list_launched_machines(self, node_class: NodeClass) -> list[Machine]:
        """Return the Machines of this class's claims that have a provider ID."""
        async with self._open_management(node_class) as management:
            machines = await management.list_machines(TOKEN)
        class_uid = node_class.metadata.uid
        return [machine for machine in machines if machine.provider_id and machine.receipt.node_class == class_uid]

    @asynccontextmanager
    async def _open_management(self, node_class: NodeClass) -> AsyncIterator[ManagementClient]:
        """Yield a client. Failures become ProviderErrors, which show in a status and count toward a claim's timeout."""
        assert node_class.spec.cluster_api
        if self._kubeconfig and not self._remote_api:
            # Only our own API server's replies may set our clock.
            self._remote_api = replace(self._api, credentials=Credentials(self._kubeconfig, None), on_date=None)
        try:
            yield await ManagementClient.open(self._remote_api or self._api, node_class.spec.cluster_api)
        except UserError as error:
            raise RefusedError("BadKubeconfig", f"--cluster-api-kubeconfig: {error}") from error
        except ApiError as error:
            if error.status == 409:
                raise _WriteConflictError("Conflict", str(error)) from error
            reason = "Forbidden" if error.status == 403 else "ManagementClusterError"
            raise ProviderError(reason, str(error)) from error


def _find_group_with_claim(groups: Sequence[MachineDeployment], token: str) -> MachineDeployment | None:
    return next((group for group in groups if token in group.ledger.claims), None)


async def _cancel_adoption(management: ManagementClient, token: str) -> bool:
    """Release the claim's Machine if it was adopted. A claim that never recorded its instance has drained nothing."""
    machine = await management.find_machine(token)
    if machine is None or not machine.receipt.adopted:
        return False
    await adoption.release_claim(management, token)
    return True


def _build_instance(machine: Machine, node_class: NodeClass | None = None) -> Instance:
    """With `node_class`, the instance also says which of its labels are only predicted."""
    receipt = machine.receipt
    details = {"machine": machine.name, "template": receipt.template}
    group = parse_discovered_groups(node_class).get(machine.group_name) if node_class else None
    if group and group.sampled_labels:
        details[PREDICTED_LABELS] = ",".join(group.sampled_labels)
    return Instance(
        provider_id=machine.provider_id,
        token=machine.token,
        instance_type=machine.group_name,
        zone=receipt.zone,
        capacity_type=receipt.capacity_type,
        launched=machine.created,
        image=receipt.image,
        details=details,
    )


async def _assign_machine(management: ManagementClient, group: MachineDeployment, launch: Launch) -> Machine | None:
    """Return the claim's Machine, labelling the oldest unassigned Machine if the claim has none yet."""
    machines = await management.list_group_machines(group)
    if assigned := resizing.find_claim_machine(machines, launch.token):
        return assigned
    unassigned = resizing.find_unassigned_machines(group, machines)
    candidates = [machine for machine in unassigned if not machine.is_marked_for_deletion]
    instance_type = launch.instance_types.get(group.name)
    if not candidates or instance_type is None:
        return None
    return await management.label_machine(candidates[0], group, launch, instance_type)
