"""Gives a claim a Machine that already exists, without changing the count.

A group's minimum is kept by never having more claims than replicas above it. So no node is drained for a removal that
the minimum would then refuse.
"""

from collections.abc import Sequence

from servicescale.nodes.providers.clusterapi import resizing
from servicescale.nodes.providers.clusterapi.machine_deployments import RECEIPT, TOKEN, Machine, MachineDeployment
from servicescale.nodes.providers.clusterapi.management import ManagementClient
from servicescale.nodes.providers.interface import Launch


def count_adoptable(group: MachineDeployment) -> int:
    limits = group.size_limits
    if limits is None or group.is_deleting or group.scaling_blocker:
        return 0
    return max(0, group.replicas - limits.min_size - len(group.ledger.claims))


def list_adoptable(group: MachineDeployment, machines: Sequence[Machine]) -> list[Machine]:
    """Return none while the group is changing, since a Machine without a claim may then be meant for a claim."""
    if not count_adoptable(group) or not resizing.is_settled(group, machines):
        return []
    unclaimed = [machine for machine in machines if machine.provider_id and not machine.token]
    return [machine for machine in unclaimed if not (machine.is_deleting or machine.is_marked_for_deletion)]


async def adopt_machine(management: ManagementClient, launch: Launch, provider_id: str) -> Machine | None:
    """Label the Machine, and then add the claim to the ledger. Return None if the Machine cannot be adopted."""
    groups = {group.name: group for group in await management.list_groups()}
    machines = await management.list_machines()
    machine = next((machine for machine in machines if machine.provider_id == provider_id), None)
    group = groups.get(machine.group_name) if machine else None
    if machine is None or group is None:
        return None
    if launch.token in group.ledger.claims:
        return machine
    if not count_adoptable(group):
        return None
    if machine.token != launch.token:
        members = [member for member in machines if member.group_name == group.name]
        instance_type = launch.instance_types.get(group.name)
        if instance_type is None or machine not in list_adoptable(group, members):
            return None
        machine = await management.label_machine(machine, group, launch, instance_type, is_adopted=True)
    await management.update_group(group, group.ledger.add_claim(launch.token))
    return machine


async def release_claim(management: ManagementClient, token: str) -> None:
    """Undo an adoption, and leave the count and the Machine. Cluster API may have replaced the Machine since."""
    for group in await management.list_groups():
        if token in group.ledger.claims:
            await management.update_group(group, group.ledger.remove_claim(token))
    if machine := await management.find_machine(token):
        await management.patch_machine_metadata(machine, {"labels": {TOKEN: None}, "annotations": {RECEIPT: None}})
