"""Finds the selected workloads that need a ServiceScale, a tier or a repointed autoscaler.

A key is a namespace, because one direct read of the related objects serves all its workloads.
"""

from dataclasses import dataclass
from functools import partial

from servicescale.adoption.adopter import WorkloadAdopter
from servicescale.adoption.caches import AdoptionCaches, AdoptionView, SelectedWorkload
from servicescale.adoption.reasons import AutoAdoptionReason
from servicescale.adoption.scope import AdoptionScope
from servicescale.api.keys import Key
from servicescale.handover.adoption_plan import SkipError
from servicescale.handover.related import RelatedObjects
from servicescale.runtime.controller import Context, Controller, Requeue
from servicescale.runtime.errors import ApiError
from servicescale.runtime.events import Event
from servicescale.runtime.tasks import gather_limited
from servicescale.workloads.refs import WorkloadRef

# The changes of this long are taken together.
_BATCH_SECONDS = 1
# One `helm upgrade` or `kubectl apply` may bring the workload's HPA, Canary or own ServiceScale a moment later.
_SETTLE_SECONDS = 10
# Not every reason to skip is watched, so a workload that is left unfinished is looked at again.
_RECHECK_SECONDS = 600
_MAX_CONCURRENT_WORKLOADS = 8


@dataclass(slots=True)
class _PendingAdoption:
    view: AdoptionView
    # On the monotonic clock.
    due_at: float


class AdoptionController(Controller[Key]):
    name = "adoption"
    workers = 4

    def __init__(self, context: Context, scope: AdoptionScope) -> None:
        super().__init__(context)
        self._adopter = WorkloadAdopter(context, scope)
        self._caches = AdoptionCaches(context.caches, scope, self._enqueue_namespace)
        self.required_caches = self._caches.required
        self._pending_by_namespace: dict[str, dict[WorkloadRef, _PendingAdoption]] = {}

    def on_started_leading(self) -> None:
        self._pending_by_namespace.clear()
        for namespace in self._caches.namespaces:
            self._enqueue_namespace(namespace)

    async def reconcile(self, key: Key) -> Requeue | None:
        pending = self._update_pending(key.namespace)
        if not pending:
            return None
        now = self.clock.monotonic()
        due = []
        for adoption in pending:
            view = adoption.view
            if adoption.due_at > now:
                continue
            if view.scale is None and view.workload.skip_reason:
                self._report_skip(view.workload, view.workload.skip_reason)
                adoption.due_at = now + _RECHECK_SECONDS
            else:
                due.append(adoption)
        if due:
            related = await RelatedObjects.read(self.api, [key.namespace], is_for_adoption=True)
            errors = await gather_limited(partial(self._try_adopt, related), due, _MAX_CONCURRENT_WORKLOADS)
            if error := next(filter(None, errors), None):
                raise error
        next_due_at = min(adoption.due_at for adoption in pending)
        return Requeue(max(_BATCH_SECONDS, next_due_at - self.clock.monotonic()))

    def _update_pending(self, namespace: str) -> list[_PendingAdoption]:
        """A workload keeps its turn for as long as nothing about it changes."""
        before = self._pending_by_namespace.pop(namespace, {})
        now = self.clock.monotonic()
        pending = {}
        for view in self._caches.list_unfinished(namespace):
            adoption = before.get(view.workload.ref)
            if adoption is None or adoption.view != view:
                delay = _SETTLE_SECONDS if view.scale is None else 0
                adoption = _PendingAdoption(view, now + delay)
            pending[view.workload.ref] = adoption
        if pending:
            self._pending_by_namespace[namespace] = pending
        return list(pending.values())

    async def _try_adopt(self, related: RelatedObjects, adoption: _PendingAdoption) -> ApiError | None:
        """Return an error that a prompt retry may cure. One workload's error holds up no other workload."""
        workload = adoption.view.workload
        try:
            await self._adopter.adopt(workload, related)
        except SkipError as reason:
            self._report_skip(workload, str(reason))
        except ApiError as error:
            if not error.is_permanent:
                return error
            self._adopter.record(workload, Event.warning(AutoAdoptionReason.ADOPTION_FAILED, str(error)))
        adoption.due_at = self.clock.monotonic() + _RECHECK_SECONDS
        return None

    def _report_skip(self, workload: SelectedWorkload, reason: str) -> None:
        message = f"skipped, as by `servicescale adopt --all`: {reason}"
        self._adopter.record(workload, Event.warning(AutoAdoptionReason.ADOPTION_SKIPPED, message))

    def _enqueue_namespace(self, namespace: str) -> None:
        self.enqueue(Key(namespace, ""), delay=_BATCH_SECONDS)
