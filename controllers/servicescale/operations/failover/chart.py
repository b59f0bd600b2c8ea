"""The chart of a run: ready pods by tier over time, as inline SVG.

The SVG has no colour, font or `style` attribute. The page that shows it styles these classes:

| Class | Element |
|---|---|
| `chart` | The `svg` |
| `chart-grid`, `chart-tick` | A horizontal grid line, and the text on an axis |
| `chart-hold` | A rectangle behind the time for which the failback was held |
| `chart-marker`, `chart-marker-label` | A line where the phase changed, and its text |
| `chart-line`, `chart-label` | A tier's line, and its text. Each also has `tier-0` to `tier-5` |
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from xml.etree.ElementTree import Element, SubElement, tostring

from servicescale.api import times
from servicescale.api.failover import Phase
from servicescale.api.failover_run import FailoverRun, RunEventType, RunSample
from servicescale.operations.reporting import escape_controls

_WIDTH = 800
_HEIGHT = 300
_LEFT = 52
_RIGHT = _WIDTH - 110
_TOP = 28
_BOTTOM = _HEIGHT - 28
# The lines reach this far beyond the start and the end, so that the counts before and after can be seen.
_OVERHANG = 19
_LINE_HEIGHT = 14
# A little more than a character takes, on average, in the fonts of the console and the report.
_CHARACTER_WIDTH = 7
_MARKER_LABEL_GAP = 8
_MAX_TICKS = 6
_COUNT_STEPS = [factor * 10**power for power in range(9) for factor in (1, 2, 5)]
_SECOND_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200]
_SECOND_STEPS += [days * 86400 for days in _COUNT_STEPS]
_MARKER_LABELS: dict[str, str] = {Phase.ACTIVE: "Active", Phase.FAILING_BACK: "Failing back"}


@dataclass(frozen=True, slots=True)
class _Axes:
    started_at: datetime
    max_seconds: float
    max_count: int

    def compute_x(self, seconds: float) -> float:
        share = min(max(seconds / self.max_seconds, 0), 1)
        return _LEFT + _OVERHANG + share * (_RIGHT - _LEFT - 2 * _OVERHANG)

    def compute_x_at(self, time: datetime) -> float:
        return self.compute_x((time - self.started_at).total_seconds())

    def compute_y(self, count: int) -> float:
        return _BOTTOM - count / self.max_count * (_BOTTOM - _TOP)


def render_chart(run: FailoverRun, now: datetime | None = None) -> str:
    """Return an `svg` element whose text is escaped. The lines of a run that has not ended reach to `now`."""
    status = run.status
    samples = status.samples
    tiers = sorted({tier for sample in samples for tier in sample.ready})
    end = status.ended_at or now or status.updated_at or run.spec.started_at
    max_seconds = max(1, (end - run.spec.started_at).total_seconds(), *(sample.seconds for sample in samples))
    highest = max([1, *(count for sample in samples for count in sample.ready.values())])
    count_step = _choose_step(highest, _COUNT_STEPS)
    axes = _Axes(run.spec.started_at, max_seconds, max_count=(highest // count_step + 1) * count_step)

    attributes = {"class": "chart", "viewBox": f"0 0 {_WIDTH} {_HEIGHT}", "role": "img"}
    svg = Element("svg", attributes | {"aria-label": _describe(samples, tiers)})
    _add_holds(svg, axes, run, end)
    _add_axes(svg, axes, count_step)
    _add_phase_markers(svg, axes, run)
    # The most critical tier is drawn last, on top.
    for tier in reversed(tiers):
        SubElement(svg, "path", {"class": f"chart-line tier-{tier}", "fill": "none", "d": _build_path(axes, run, tier)})
    for tier, count, y in _place_labels(axes, samples, tiers):
        _add_text(svg, f"chart-label tier-{tier}", f"Tier {tier}: {count:,}", _RIGHT + 8, y + 4)
    return tostring(svg, encoding="unicode")


def _choose_step(extent: float, steps: Sequence[int]) -> int:
    return next((step for step in steps if extent / step < _MAX_TICKS), steps[-1])


def _describe(samples: Sequence[RunSample], tiers: Sequence[str]) -> str:
    """Return the chart in words, for a screen reader."""
    sentences = ["Ready pods by tier over time."]
    for tier in tiers:
        counts = [sample.ready.get(tier, 0) for sample in samples]
        sentences.append(f"Tier {tier}: first {counts[0]}, from {min(counts)} to {max(counts)}, last {counts[-1]}.")
    return " ".join(sentences)


def _add_holds(svg: Element, axes: _Axes, run: FailoverRun, end: datetime) -> None:
    for hold in run.status.holds:
        left = axes.compute_x_at(hold.since)
        width = max(0, axes.compute_x_at(hold.until or end) - left)
        band = _add_shape(svg, "rect", "chart-hold", x=left, y=_TOP, width=width, height=_BOTTOM - _TOP)
        SubElement(band, "title").text = escape_controls(hold.message)


def _add_axes(svg: Element, axes: _Axes, count_step: int) -> None:
    for count in range(0, axes.max_count + 1, count_step):
        y = axes.compute_y(count)
        _add_shape(svg, "line", "chart-grid", x1=_LEFT, y1=y, x2=_RIGHT, y2=y)
        _add_text(svg, "chart-tick", f"{count:,}", _LEFT - 8, y + 4, anchor="end")
    for seconds in range(0, int(axes.max_seconds) + 1, _choose_step(axes.max_seconds, _SECOND_STEPS)):
        label = times.format_duration(timedelta(seconds=seconds))
        _add_text(svg, "chart-tick", label, axes.compute_x(seconds), _BOTTOM + 18, anchor="middle")


def _add_phase_markers(svg: Element, axes: _Axes, run: FailoverRun) -> None:
    markers = []
    for event in run.status.events:
        if event.type is RunEventType.PHASE_CHANGED and event.message in _MARKER_LABELS:
            markers.append((_MARKER_LABELS[event.message], axes.compute_x_at(event.time)))
    for _, x in markers:
        _add_shape(svg, "line", "chart-marker", x1=x, y1=_TOP, x2=x, y2=_BOTTOM)
    for label, x, label_x in _place_marker_labels(markers):
        _add_shape(svg, "line", "chart-marker", x1=label_x, y1=_TOP - 8, x2=x, y2=_TOP)
        _add_text(svg, "chart-marker-label", label, label_x, _TOP - 11)


def _place_marker_labels(markers: Sequence[tuple[str, float]]) -> Iterator[tuple[str, float, float]]:
    """Yield each label, its line's place, and a place near that at which no two labels overlap, the last first.

    If there are more than the chart is wide, the earliest are left out.
    """
    max_end: float = _WIDTH
    earlier_width = sum(_measure_label(label) for label, _ in markers)
    for label, x in reversed(markers):
        earlier_width -= _measure_label(label)
        label_x = min(max(x, earlier_width), max_end - _measure_label(label))
        if label_x < 0:
            return
        yield label, x, label_x
        max_end = label_x


def _measure_label(label: str) -> int:
    return len(label) * _CHARACTER_WIDTH + _MARKER_LABEL_GAP


def _build_path(axes: _Axes, run: FailoverRun, tier: str) -> str:
    """A count holds until the next sample, so the line is drawn as steps."""
    commands: list[str] = []
    for sample in run.status.samples:
        if tier in sample.ready:
            x = axes.compute_x(sample.seconds)
            y = axes.compute_y(sample.ready[tier])
            commands.append(f"H{x:.1f}V{y:.1f}" if commands else f"M{x - _OVERHANG:.1f} {y:.1f}")
    return "".join(commands) + f"H{_RIGHT}"


def _place_labels(axes: _Axes, samples: Sequence[RunSample], tiers: Sequence[str]) -> Iterator[tuple[str, int, float]]:
    """Yield each tier, its last count, and a height near the end of its line at which no two labels overlap."""
    last_counts = {tier: count for sample in samples for tier, count in sample.ready.items()}
    highest_first = sorted(tiers, key=lambda tier: -last_counts[tier])
    min_y = 0.0
    for index, tier in enumerate(highest_first):
        max_y = _BOTTOM - _LINE_HEIGHT * (len(tiers) - 1 - index)
        y = min(max(axes.compute_y(last_counts[tier]), min_y), max_y)
        yield tier, last_counts[tier], y
        min_y = y + _LINE_HEIGHT


def _add_shape(svg: Element, tag: str, css_class: str, **geometry: float) -> Element:
    return SubElement(svg, tag, {"class": css_class} | {name: f"{value:.1f}" for name, value in geometry.items()})


def _add_text(svg: Element, css_class: str, text: str, x: float, y: float, anchor: str = "start") -> None:
    element = _add_shape(svg, "text", css_class, x=x, y=y)
    element.set("text-anchor", anchor)
    element.text = text
