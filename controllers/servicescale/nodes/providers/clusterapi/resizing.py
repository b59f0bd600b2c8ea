"""The next step in adding one claim's Machine to a group, or in removing it. Nothing here does I/O.

A MachineSet with too many Machines first picks those that are already being deleted, then those marked for deletion in
name order, and then any. So the count is lowered only when that order selects exactly the Machine that we mean.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from servicescale.api.wording import pluralize
from servicescale.nodes.providers.clusterapi.machine_deployments import Machine, MachineDeployment, ReplicaLedger


class MachineRemovalAction(Enum):
    DONE = auto()
    WAIT = auto()
    SCALE_DOWN = auto()
    """Mark the Machine for deletion, if there is one. Then lower the count and remove the claim from the ledger."""
    REMOVE_FROM_LEDGER = auto()
    """Remove the claim from the ledger, and leave the count."""
    DELETE_MACHINE = auto()
    """Delete the Machine itself, which the group then replaces."""
    CREATE_SUCCESSOR = auto()
    """Cluster API has replaced the claim's Machine. The replacement may run pods, so it needs a claim of its own."""


@dataclass(frozen=True, slots=True)
class MachineRemovalStep:
    action: MachineRemovalAction
    machine: Machine | None = None
    blocker: str = ""
    """The cause of a wait, if a person may have to clear it."""


def find_claim_machine(machines: Sequence[Machine], token: str) -> Machine | None:
    """Return the claim's Machine, unless it is being deleted."""
    return next((machine for machine in _drop_deleting(machines) if machine.token == token), None)


def find_unassigned_machines(group: MachineDeployment, machines: Sequence[Machine]) -> list[Machine]:
    """Return the Machines that were created since we raised the count and have no claim yet, oldest first."""
    preexisting = set(group.ledger.others)
    unclaimed = [machine for machine in _drop_deleting(machines) if not machine.token]
    unassigned = [machine for machine in unclaimed if machine.name not in preexisting]
    return sorted(unassigned, key=lambda machine: (machine.created, machine.name))


def is_settled(group: MachineDeployment, machines: Sequence[Machine]) -> bool:
    """Whether the group has as many Machines as replicas, all in one MachineSet, and one for each claim."""
    if _is_rolling_out(machines) or _find_claims_without_machine(group.ledger, machines):
        return False
    return len(_drop_deleting(machines)) == group.replicas


def build_scale_up_ledger(group: MachineDeployment, machines: Sequence[Machine], token: str) -> ReplicaLedger:
    """Return the ledger to store when the count is raised for this claim."""
    ledger = group.ledger
    # While one of our claims still awaits a Machine, an unclaimed Machine may be the awaited one.
    may_await_machine = bool(_find_claims_without_machine(ledger, machines)) or _is_rolling_out(machines)
    if not ledger.claims or not may_await_machine:
        unclaimed_names = [machine.name for machine in _drop_deleting(machines) if not machine.token]
        ledger = replace(ledger, others=tuple(sorted(unclaimed_names)))
    return ledger.add_claim(token)


def plan_removal(
    group: MachineDeployment, machines: Sequence[Machine], token: str, *, may_create_successor: bool
) -> MachineRemovalStep:
    """Return the next step in removing a claim. `machines` are the group's, and must be read after the group."""
    if token not in group.ledger.claims:
        return _plan_removal_without_replica(group, machines, token)
    if blocker := group.scaling_blocker:
        return _wait_for(f"MachineDeployment {group.name} cannot be scaled: {blocker}")
    min_size = group.size_limits.min_size if group.size_limits else 0
    if group.replicas <= min_size:
        return MachineRemovalStep(MachineRemovalAction.REMOVE_FROM_LEDGER)
    if machine := find_claim_machine(machines, token):
        return _plan_scale_down(group, machines, machine)
    return _plan_removal_without_machine(group, machines, token, may_create_successor)


def _plan_removal_without_replica(
    group: MachineDeployment, machines: Sequence[Machine], token: str
) -> MachineRemovalStep:
    """The claim has left the ledger, so the count must not be lowered for it again."""
    claim_machine = find_claim_machine(machines, token)
    if claim_machine is None:
        is_still_deleting = any(machine.token == token for machine in machines)
        return MachineRemovalStep(MachineRemovalAction.WAIT if is_still_deleting else MachineRemovalAction.DONE)
    has_surplus = len(_drop_deleting(machines)) > group.replicas
    if has_surplus and claim_machine.is_marked_for_deletion:
        return MachineRemovalStep(MachineRemovalAction.WAIT)
    # No MachineSet will delete the Machine: the count was at its minimum, or has been raised again.
    return MachineRemovalStep(MachineRemovalAction.DELETE_MACHINE, claim_machine)


def _plan_removal_without_machine(
    group: MachineDeployment, machines: Sequence[Machine], token: str, may_create_successor: bool
) -> MachineRemovalStep:
    """The claim has a replica and no Machine: none has been created yet, or someone else has deleted it."""
    other_waiting_claims = len(_find_claims_without_machine(group.ledger, machines) - {token})
    unassigned = find_unassigned_machines(group, machines)
    if len(unassigned) > other_waiting_claims:
        spare = _select_spare(unassigned)
        if may_create_successor and spare.node_name and not spare.is_marked_for_deletion:
            return MachineRemovalStep(MachineRemovalAction.CREATE_SUCCESSOR, spare)
        return _plan_scale_down(group, machines, spare)
    if _is_rolling_out(machines):
        return _wait_for_rollout(group)
    uncreated_machines = group.replicas - len(_drop_deleting(machines))
    if len(unassigned) + uncreated_machines > other_waiting_claims:
        return MachineRemovalStep(MachineRemovalAction.SCALE_DOWN)
    # No replica is left over for this claim, so someone else has already lowered the count.
    return MachineRemovalStep(MachineRemovalAction.REMOVE_FROM_LEDGER)


def _select_spare(oldest_first: Sequence[Machine]) -> Machine:
    """Prefer a Machine that an earlier call marked, then a Machine with no node and so no pods, then the newest."""
    return max(reversed(oldest_first), key=lambda machine: (machine.is_marked_for_deletion, not machine.node_name))


def _plan_scale_down(group: MachineDeployment, machines: Sequence[Machine], victim: Machine) -> MachineRemovalStep:
    if _is_rolling_out(machines):
        return _wait_for_rollout(group)
    live = _drop_deleting(machines)
    if len(live) != group.replicas:
        return _wait_for(f"{group.name} has {pluralize(len(live), 'Machine')}, and should have {group.replicas}")
    marked_names = sorted(machine.name for machine in live if machine.is_marked_for_deletion)
    if marked_names and marked_names[0] != victim.name:
        return _wait_for(f"Machine {marked_names[0]} is marked for deletion, and would be removed instead")
    return MachineRemovalStep(MachineRemovalAction.SCALE_DOWN, victim)


def _wait_for_rollout(group: MachineDeployment) -> MachineRemovalStep:
    # A lower count would be divided between the MachineSets, whichever of them holds the marked Machine.
    return _wait_for(f"MachineDeployment {group.name} is rolling out")


def _wait_for(blocker: str) -> MachineRemovalStep:
    return MachineRemovalStep(MachineRemovalAction.WAIT, blocker=blocker)


def _drop_deleting(machines: Sequence[Machine]) -> list[Machine]:
    return [machine for machine in machines if not machine.is_deleting]


def _is_rolling_out(machines: Sequence[Machine]) -> bool:
    return len({machine.machine_set for machine in _drop_deleting(machines)}) > 1


def _find_claims_without_machine(ledger: ReplicaLedger, machines: Sequence[Machine]) -> set[str]:
    return set(ledger.claims) - {machine.token for machine in _drop_deleting(machines)}
