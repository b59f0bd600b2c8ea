"""From a cluster's objects to its hand-over page."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from servicescale.api.keys import Json
from servicescale.api.wording import join_names
from servicescale.operations.status import autoscalers, failovers, federation, health, overrides, pods, schedules, zones
from servicescale.operations.status.model import ClusterObjects, Section, StatusItem

SECTIONS = (
    health.CONTROLLERS_SECTION,
    failovers.SECTION,
    federation.SECTION,
    overrides.SECTION,
    schedules.SECTION,
    autoscalers.SECTION,
    zones.SECTION,
    pods.SECTION,
    health.SERVICES_SECTION,
)
SOURCES = tuple(dict.fromkeys(source for section in SECTIONS for source in section.sources))


class SummaryState(StrEnum):
    OK = "OK"
    NEEDS_ATTENTION = "NeedsAttention"
    # Something could not be read, whatever the rest shows.
    UNKNOWN = "Unknown"


@dataclass(frozen=True, slots=True)
class SectionSummary:
    section: Section
    # None if a kind that the section needs could not be listed.
    items: Sequence[StatusItem] | None
    # Why items are or may be missing.
    errors: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class ClusterSummary:
    sections: Sequence[SectionSummary]

    @property
    def attention_items(self) -> list[StatusItem]:
        return [item for summary in self.sections for item in summary.items or () if item.needs_attention]

    @property
    def state(self) -> SummaryState:
        if any(summary.errors for summary in self.sections):
            return SummaryState.UNKNOWN
        return SummaryState.NEEDS_ATTENTION if self.attention_items else SummaryState.OK

    def dump(self) -> Json:
        document: Json = {"state": self.state.value}
        errors = []
        for summary in self.sections:
            key = summary.section.key
            document[key] = None if summary.items is None else [item.dump() for item in summary.items]
            errors += [{"section": key, "message": message} for message in summary.errors]
        return document | {"errors": errors}


def summarize(objects: ClusterObjects, now: datetime) -> ClusterSummary:
    return ClusterSummary([_summarize_section(section, objects, now) for section in SECTIONS])


def _summarize_section(section: Section, objects: ClusterObjects, now: datetime) -> SectionSummary:
    list_errors = []
    parse_errors = []
    for source in section.sources:
        listing = objects.get_listing(source)
        if listing.error:
            list_errors.append(f"cannot list {source.resource}: {listing.error}")
        if listing.unreadable:
            names = join_names(sorted(map(str, listing.unreadable)))
            parse_errors.append(f"cannot read {source.resource.kind} {names}; `servicescale doctor` says why")
    if list_errors:
        return SectionSummary(section, None, list_errors)
    return SectionSummary(section, list(section.find_items(objects, now)), parse_errors)
