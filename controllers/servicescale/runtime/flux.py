"""Warns, on the object, of a change made with kubectl that Flux's next sync will undo."""

from typing import NamedTuple

from servicescale.api.flux import UNDONE_BY_FLUX, find_flux_takeover
from servicescale.api.keys import Json, Key
from servicescale.runtime.controller import Context, Controller
from servicescale.runtime.events import Event
from servicescale.runtime.resources import Resource

# A cluster keeps an Event for an hour by default, and a suspended Kustomization can put a sync off for longer.
_REPEAT_SECONDS = 600


class _TakeoverNotice(NamedTuple):
    uid: str
    message: str


class FluxTakeoverController(Controller[Key]):
    """Its cache shares the group's watch of the resource, and holds only the objects that are at risk."""

    workers = 1

    def __init__(self, context: Context, resource: Resource) -> None:
        self.name = f"flux-{resource.plural}"
        super().__init__(context)
        self._notices = context.caches.informer(resource, _parse_notice)
        self._notices.subscribe(self._on_notice)

    def on_started_leading(self) -> None:
        for key in self._notices.keys():  # noqa: SIM118
            self.enqueue(key)

    async def reconcile(self, key: Key) -> None:
        if notice := self._notices.get(key):
            event = Event.warning(UNDONE_BY_FLUX, notice.message)
            self.events.record(self._notices.resource, key, notice.uid, event)
            self.enqueue(key, delay=_REPEAT_SECONDS)

    def _on_notice(self, key: Key, old: _TakeoverNotice | None, new: _TakeoverNotice | None) -> None:
        if new and new != old:
            self.enqueue(key)


def _parse_notice(raw: Json) -> _TakeoverNotice | None:
    takeover = find_flux_takeover(raw["metadata"])
    if takeover is None:
        return None
    return _TakeoverNotice(raw["metadata"]["uid"], f"{takeover}; `servicescale doctor` gives a command that keeps it")
