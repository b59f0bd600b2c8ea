"""How a call to the API server fails."""

import random
import re
from collections.abc import Awaitable, Callable
from typing import Any, Self, TypeVar, cast

import orjson
import tenacity

from servicescale.api.keys import Json

F = TypeVar("F", bound=Callable[..., Awaitable[Any]])

_MAX_RETRY_AFTER = 60.0
_DENIED = re.compile(r"admission webhook .* denied|ValidatingAdmissionPolicy")
# What a failed JSON patch `test` and a wrong uid come back as, both with code 422.
_FAILED_PRECONDITION = re.compile(
    r"the server rejected our request|testing value .* failed|metadata\.uid: Invalid value"
)
# Server-side apply answers a misspelt or mistyped field, or a value such as `memory: 1GB`, with code 500.
_MALFORMED = re.compile(r"failed to create typed patch object|unable to convert unstructured object")


class ApiError(Exception):
    """The API server refused a call, or never answered it. With no answer, a write may have been applied."""

    def __init__(self, status: int, message: str, retry_after: float = 0, causes: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        # 0 when there was no answer.
        self.status = status
        self.message = message
        self.retry_after = retry_after
        # The reason of each entry in the reply's `details.causes`.
        self.causes = causes

    @classmethod
    def from_status(cls, status: Json) -> Self:
        """Read the Status object with which a watch ends in error."""
        details = status.get("details") or {}
        retry_after = min(details.get("retryAfterSeconds", 0), _MAX_RETRY_AFTER)
        return cls(status.get("code", 500), status.get("message", "unknown error"), retry_after)

    @classmethod
    def from_response(cls, status: int, body: bytes, retry_after: str) -> Self:
        try:
            reply = orjson.loads(body)
            message = str(reply["message"])
            causes = _read_causes(reply)
        except (ValueError, KeyError, TypeError):
            message = f"HTTP {status}: {body[:200].decode(errors='replace').strip()}"
            causes = ()
        # Retry-After may also be a date, which only a proxy would send.
        seconds = float(retry_after) if retry_after.isdecimal() else 0
        return cls(status, message, min(seconds, _MAX_RETRY_AFTER), causes)

    @property
    def is_transient(self) -> bool:
        """The same call may well work a moment later."""
        return self.status in (0, 429) or (self.status >= 500 and not self.is_rejected)

    @property
    def asks_for_retry(self) -> bool:
        """The server has said when to send the same call again. client-go heeds that for these codes only."""
        return self.retry_after > 0 and (self.status == 429 or self.status >= 500)

    @property
    def is_stale(self) -> bool:
        """A write's precondition failed: the object has changed, been replaced or gone since we read it."""
        if self.status == 422:
            return bool(_FAILED_PRECONDITION.search(self.message))
        return self.status in (404, 409)

    @property
    def is_permanent(self) -> bool:
        """Neither waiting a moment nor reading again will help: a rejection, or a missing permission."""
        return not (self.is_transient or self.is_stale)

    @property
    def is_rejected(self) -> bool:
        """Validation or admission rejected the content, so sending it again is pointless."""
        if self.status == 403:
            return bool(_DENIED.search(self.message))
        if self.status == 500:
            return bool(_MALFORMED.search(self.message))
        return self.status in (400, 413, 422) and not self.is_stale


def _read_causes(status: Json) -> tuple[str, ...]:
    match status:
        case {"details": {"causes": list(causes)}}:
            return tuple(str(cause["reason"]) for cause in causes if "reason" in cause)
    return ()


def build_conflict_retry(
    attempts: int = 3, jitter_step: float = 0, unless: Callable[[ApiError], bool] | None = None
) -> Callable[[F], F]:
    """Return a decorator that repeats a read and its guarded write while the write's precondition fails.

    Before each retry it waits a random time, whose bound starts at 0 and grows by `jitter_step` seconds, so that
    competing writers spread out. An error for which `unless` is true is raised at once.
    """

    def is_conflict(error: BaseException) -> bool:
        if not isinstance(error, ApiError) or not error.is_stale:
            return False
        return unless is None or not unless(error)

    def compute_wait(state: tenacity.RetryCallState) -> float:
        return random.uniform(0, jitter_step * (state.attempt_number - 1))

    decorator = tenacity.retry(
        retry=tenacity.retry_if_exception(is_conflict),
        stop=tenacity.stop_after_attempt(attempts),
        wait=compute_wait,
        reraise=True,
    )
    return cast(Callable[[F], F], decorator)


def retry_on_conflict(step: F) -> F:
    """Decorate a step that decides from a cache and writes through it.

    The failed write has already refreshed the cache, so the step is repeated with no wait.
    """
    return build_conflict_retry()(step)


class NotLeaderError(Exception):
    """A write was not sent, because the lease that allows it has not been renewed in time."""
