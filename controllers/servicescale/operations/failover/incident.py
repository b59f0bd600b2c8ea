"""From what a user asks of `failover start` to the `spec.incident` that is written."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Self

from servicescale.api.errors import InputError, UserError
from servicescale.api.failover import MAX_PERCENT, Failover, Incident
from servicescale.api.keys import Json, Key
from servicescale.handover.applied import find_appliers
from servicescale.operations.attribution import check_reason
from servicescale.operations.durations import compute_expiry, parse_lifetime

# The fields of the spec that are set at run time. All others are the policy, which belongs in Git.
ACTIVATION_FIELDS = ("active", "incident")
_DEFAULT_DRILL_LIFETIME = "30m"


@dataclass(frozen=True, slots=True)
class IncidentRequest:
    # By tier.
    percent: Mapping[str, int] = field(default_factory=dict)
    exempt: tuple[Key, ...] = ()
    namespaces: tuple[str, ...] = ()
    # None for a real failover.
    drill_lifetime: timedelta | None = None
    reason: str | None = None

    @property
    def is_drill(self) -> bool:
        return self.drill_lifetime is not None

    @classmethod
    def parse(
        cls,
        percent: Sequence[str] = (),
        exempt: Sequence[str] = (),
        *,
        drill: bool = False,
        namespaces: Sequence[str] = (),
        lifetime: str | None = None,
        reason: str | None = None,
    ) -> Self:
        check_reason(reason or "")
        if namespaces and not drill:
            raise InputError("-n limits only a drill; add --drill, or drop -n to fail over every namespace")
        if lifetime is not None and not drill:
            raise InputError("--for ends only a drill; add --drill, or drop --for and end it with `failover stop`")
        if lifetime is None:
            lifetime = _DEFAULT_DRILL_LIFETIME
        return cls(
            percent=dict(_parse_percent(part) for text in percent for part in text.split(",")),
            exempt=tuple(parse_service_key(text, None) for text in exempt),
            namespaces=tuple(dict.fromkeys(namespaces)),
            drill_lifetime=parse_lifetime(lifetime) if drill else None,
            reason=reason,
        )


def _parse_percent(text: str) -> tuple[str, int]:
    match = re.fullmatch("(?P<tier>[0-5])=(?P<percent>[0-9]{1,5})%?", text.strip())
    if not match or int(match["percent"]) > MAX_PERCENT:
        raise InputError(f"--percent has {text!r}; give a tier from 0 to 5 and up to {MAX_PERCENT} percent, like 0=300")
    return match["tier"], int(match["percent"])


def parse_service_key(text: str, default_namespace: str | None) -> Key:
    parts = text.split("/") if "/" in text else [default_namespace or "", text]
    if len(parts) != 2 or not all(parts):
        raise InputError(f"{text!r} does not name a service; write it as NAMESPACE/NAME")
    return Key(*parts)


def merge_overrides(incident: Incident, request: IncidentRequest) -> Incident:
    """Add the request's percentages and exemptions to those that the incident has."""
    percent = {**(incident.percent or {}), **request.percent}
    exempt = compute_exemptions(incident, request.exempt, undo=False)
    return replace(incident, percent=percent or None, exempt=exempt)


def compute_exemptions(incident: Incident, services: Sequence[Key], *, undo: bool) -> tuple[str, ...] | None:
    current = set(incident.exempt or ())
    named = set(map(str, services))
    exempt = current - named if undo else current | named
    return tuple(sorted(exempt)) or None


def build_started_failover(failover: Failover, request: IncidentRequest, now: datetime) -> Failover:
    """Return the Failover as `start` would leave it."""
    name = failover.metadata.name
    if failover.metadata.deletion_timestamp:
        raise UserError(f"Failover {name} is being deleted; apply it again once it has gone")
    is_in_progress = failover.is_in_progress(now)
    was_drill = failover.incident.is_drill
    if is_in_progress and request.is_drill and not was_drill:
        raise UserError(f"Failover {name} is engaged for real, and a drill would end it; wait until it is in Standby")
    # An outage that comes during a drill must not inherit the drill's namespaces and its end.
    continues_incident = is_in_progress and was_drill == request.is_drill
    incident = merge_overrides(failover.incident if continues_incident else Incident(), request)
    incident = replace(incident, step=None, abort_reason=None)
    if incident.until and incident.until <= now:
        incident = replace(incident, until=None)
    if request.drill_lifetime is not None:
        incident = replace(
            incident,
            namespaces=request.namespaces or incident.namespaces,
            shedding="All",
            until=compute_expiry(now, request.drill_lifetime),
        )
    spec = replace(failover.spec, active=True, incident=incident if incident.dump() else None)
    return replace(failover, spec=spec)


def build_planned_failover(failover: Failover, request: IncidentRequest, now: datetime) -> Failover:
    """Return the Failover that `plan` judges: a drill as it would start, or else the stored one with the overrides."""
    if request.is_drill:
        return build_started_failover(failover, request, now)
    spec = replace(failover.spec, incident=merge_overrides(failover.incident, request))
    return replace(failover, spec=spec)


def describe_activation_in_git(raw: Json) -> str | None:
    """Return a warning if applying the Failover's manifest again would undo what is set at run time."""
    for name in ACTIVATION_FIELDS:
        if tools := ", ".join(find_appliers(raw, name)):
            return f"its applied manifest holds spec.{name} ({tools}), which a sync in mid-outage would reset"
    return None
