"""Filling the templates. Every value is escaped, so reasons, names and messages stay text."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

import jinja2

from servicescale.api import times
from servicescale.api.model import TIERS
from servicescale.api.wording import join_names, pluralize
from servicescale.console.links import Links
from servicescale.console.states import find_verdict
from servicescale.failover.tiers import describe_promotion
from servicescale.operations.amounts import format_number

_MIN_DISTANCE_IN_DAYS = timedelta(days=2)
_MINUTE = timedelta(minutes=1)


def render_template(name: str, values: Mapping[str, Any], links: Links) -> str:
    template = _build_environment().get_template(name)
    return template.render(values, url=links.build_url, build_command=links.build_command, add_target=links.add_target)


@cache
def _build_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("servicescale.console"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(
        TIERS=TIERS,
        describe_promotion=describe_promotion,
        find_verdict=find_verdict,
        format_amount=format_number,
        join_names=join_names,
        pluralize=pluralize,
    )
    environment.filters.update(
        as_options=build_options,
        clock_time=format_clock_time,
        figure=format_count,
        distance=format_distance,
    )
    return environment


def build_options(values: Iterable[object]) -> list[tuple[object, object]]:
    """Return the options of a `select` whose labels are its values."""
    return [(value, value) for value in values]


def format_clock_time(time: datetime, now: datetime) -> str:
    """Give the time in UTC, as the commands do, and the date too unless it is today's."""
    time = time.astimezone(UTC)
    return f"{time:%H:%M:%S}" if time.date() == now.date() else f"{time:%Y-%m-%d %H:%M:%S}"


def format_distance(time: datetime, now: datetime) -> str:
    """Return `12s ago` or `in 1h5m`. Beyond a minute the seconds are left out, so that a page is mostly still."""
    distance = abs(time - now)
    if distance >= _MIN_DISTANCE_IN_DAYS:
        text = f"{distance.days}d"
    elif distance >= _MINUTE:
        text = times.format_duration(distance - distance % _MINUTE)
    else:
        text = times.format_duration(distance)
    return f"in {text}" if time > now else f"{text} ago"


def format_count(count: int | None) -> str:
    return "-" if count is None else f"{count:,}"
