"""Timestamps and durations, as Kubernetes spells them."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

_SECONDS_PER_UNIT = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_TERM = re.compile(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h)")
_DURATION = re.compile(f"(?:{_TERM.pattern})+")
# Go's own limit, which also keeps sums of times and durations within range.
_MAX_DURATION_SECONDS = 2**63 / 1e9


def now() -> datetime:
    return datetime.now(UTC)


# Kubernetes' times have whole seconds, so the objects of a burst repeat a few of them.
@lru_cache(maxsize=256)
def parse_time(text: str) -> datetime:
    """Parse RFC 3339. The API server lets a lower-case `t` and `z` through, and years beyond Python's range."""
    # Python has no year 0. Year 4 is as long ago, and also a leap year.
    time = datetime.fromisoformat(re.sub("^0000", "0004", text.upper()))
    if time.tzinfo is None:
        raise ValueError(f"{text!r:.60} has no time zone; write it like 2027-01-05T10:00:00Z")
    try:
        return time.astimezone(UTC)
    except OverflowError:
        return time.replace(tzinfo=UTC)


def format_time(time: datetime, precision: str = "auto") -> str:
    """Format as RFC 3339 in UTC. `precision` is `datetime.isoformat`'s `timespec`."""
    return time.astimezone(UTC).isoformat(timespec=precision).replace("+00:00", "Z")


def format_expiry(expires_at: datetime, now: datetime) -> str:
    """Such as `2027-01-05T10:00:00Z (in 1h30m)`."""
    return f"{format_time(expires_at, 'seconds')} (in {format_duration(expires_at - now)})"


def parse_duration(text: str) -> timedelta:
    """Parse a Go duration that is not negative, such as `30s` or `1h30m`."""
    if text == "0":
        return timedelta()
    if not _DURATION.fullmatch(text):
        raise ValueError(f"{text!r:.40} is not a duration; write it like 30s, 15m or 1h30m")
    seconds = sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in _TERM.findall(text))
    if seconds > _MAX_DURATION_SECONDS:
        raise ValueError(f"{text!r:.40} is too long a duration")
    return timedelta(seconds=seconds)


def format_duration(duration: timedelta) -> str:
    """Format to the nearest second, such as `1h30m`."""
    minutes, seconds = divmod(max(0, round(duration.total_seconds())), 60)
    hours, minutes = divmod(minutes, 60)
    amounts = {"h": hours, "m": minutes, "s": seconds}
    return "".join(f"{amount}{unit}" for unit, amount in amounts.items() if amount) or "0s"
