"""How far the console's view of one cluster can be trusted. It does no I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from http import HTTPStatus
from typing import NamedTuple

from servicescale.api.errors import INSTALL_CRDS
from servicescale.api.wording import join_names
from servicescale.operations.errors import convert_api_error
from servicescale.runtime.errors import ApiError

# A watch whose version has expired lists again at once. That is routine, and no cause for a warning.
MAX_BROKEN_SECONDS = 2
_DENIED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)


class ViewState(StrEnum):
    SYNCING = "Syncing"
    LIVE = "Live"
    # Failovers and ServiceScales are live, and some other resource cannot be read.
    PARTIAL = "Partial"
    STALE = "Stale"
    UNREACHABLE = "Unreachable"
    FORBIDDEN = "Forbidden"
    CRDS_MISSING = "CRDs missing"


@dataclass(frozen=True, slots=True)
class ViewHealth:
    state: ViewState
    message: str = ""

    @property
    def is_current(self) -> bool:
        """Whether the Failovers and ServiceScales are as the cluster has them."""
        return self.state in (ViewState.LIVE, ViewState.PARTIAL)


class WatchReport(NamedTuple):
    resource: str
    is_synced: bool
    error: ApiError | None = None
    seconds_broken: float = 0

    @property
    def is_failing(self) -> bool:
        if self.error is None:
            return False
        return not self.is_synced or self.seconds_broken >= MAX_BROKEN_SECONDS


def assess_probe_failure(error: ApiError) -> ViewHealth:
    if error.status in _DENIED:
        return ViewHealth(ViewState.FORBIDDEN, str(convert_api_error(error)))
    return ViewHealth(ViewState.UNREACHABLE, error.message)


def assess_watches(essential: Sequence[WatchReport], others: Sequence[WatchReport]) -> ViewHealth:
    """Judge a cluster whose API server answers. Without the `essential` watches there is nothing to show."""
    if failing := [watch for watch in essential if watch.is_failing]:
        return _assess_essential_failure(failing)
    if not all(watch.is_synced for watch in essential):
        return ViewHealth(ViewState.SYNCING, "listing Failovers and ServiceScales")
    if failing := [watch for watch in others if watch.is_failing]:
        return ViewHealth(ViewState.PARTIAL, describe_failures(failing))
    return ViewHealth(ViewState.LIVE)


def _assess_essential_failure(failing: Sequence[WatchReport]) -> ViewHealth:
    statuses = {watch.error.status for watch in failing if watch.error}
    if HTTPStatus.NOT_FOUND in statuses:
        return ViewHealth(ViewState.CRDS_MISSING, f"the cluster lacks the servicescale CRDs; {INSTALL_CRDS}")
    if statuses.intersection(_DENIED):
        return ViewHealth(ViewState.FORBIDDEN, describe_failures(failing))
    if all(watch.is_synced for watch in failing):
        return ViewHealth(ViewState.STALE, describe_failures(failing))
    return ViewHealth(ViewState.UNREACHABLE, describe_failures(failing))


def describe_failures(failing: Sequence[WatchReport]) -> str:
    """Name the resources, and give the first one's error."""
    resources = list(dict.fromkeys(watch.resource for watch in failing))
    return f"cannot watch {join_names(resources)}: {failing[0].error}"
