"""The steered sheds of one Failover: the pods that are yet to be marked, and how long each cap waits for that."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from servicescale.api.keys import Key
from servicescale.workloads.refs import WorkloadRef

# How long after its order a cap may wait for its pods to be marked.
_MAX_WAIT_SECONDS = 3
# A shed can take many rounds, so once marks have missed their deadline, later caps wait only this long.
_MAX_WAIT_SECONDS_ONCE_LATE = 0.5


class DueMarks(NamedTuple):
    pods: set[Key]
    """The chosen pods that have not been tried. The mark controller takes each out, whether or not its write works."""
    deadline: float
    """The monotonic time from which the cap is written whether or not they are marked."""


@dataclass(slots=True)
class SteeredSheds:
    # None until the first plan of this generation of the spec.
    _by_workload: dict[WorkloadRef, DueMarks] | None = None
    _has_been_late: bool = False

    def update(self, victims: Mapping[WorkloadRef, Collection[Key]], now: float) -> None:
        """`victims` has the newly chosen pods of every workload that is losing some of its pods."""
        previous = self._by_workload or {}
        if any(marks.pods and now >= marks.deadline for marks in previous.values()):
            self._has_been_late = True
        deadline = now + (_MAX_WAIT_SECONDS_ONCE_LATE if self._has_been_late else _MAX_WAIT_SECONDS)
        updated = {}
        for workload, pods in victims.items():
            # A cap that is lowered again while it waits keeps its deadline.
            marks = self.find_due(workload, now) or DueMarks(set(), deadline)
            marks.pods.update(pods)
            updated[workload] = marks
        self._by_workload = updated

    def forget_plan(self) -> None:
        self._by_workload = None

    def forget_lateness(self) -> None:
        self._has_been_late = False

    def may_be_shedding(self, workload: WorkloadRef) -> bool:
        """Until this leader has planned, the marks of the last leader may still be needed."""
        return self._by_workload is None or workload in self._by_workload

    def find_due(self, workload: WorkloadRef, now: float) -> DueMarks | None:
        marks = (self._by_workload or {}).get(workload)
        return marks if marks and marks.pods and now < marks.deadline else None

    def list_due_pods(self, now: float) -> list[Key]:
        return [pod for marks in (self._by_workload or {}).values() if now < marks.deadline for pod in marks.pods]
