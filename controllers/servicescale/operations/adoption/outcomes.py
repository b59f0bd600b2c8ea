"""What became of each workload. One workload's failure is its own outcome, and holds up no other."""

from collections.abc import Awaitable
from dataclasses import dataclass
from enum import StrEnum

from servicescale.api.errors import UserError
from servicescale.api.keys import Json, Key
from servicescale.api.wording import pluralize
from servicescale.handover.adoption_plan import SkipError
from servicescale.operations.errors import convert_api_error
from servicescale.runtime.errors import ApiError

MAX_CONCURRENT_HANDOVERS = 16


class HandoverResult(StrEnum):
    ADOPTED = "adopted"
    UPDATED = "updated"
    UNCHANGED = "unchanged"
    RELEASED = "released"
    EMITTED = "emitted"
    SKIPPED = "skipped"
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class HandoverOutcome:
    kind: str
    key: Key
    result: HandoverResult
    detail: str = ""
    replicas: int | None = None

    def dump(self) -> Json:
        return {
            "kind": self.kind,
            **self.key._asdict(),
            "result": self.result.value,
            "replicas": self.replicas,
            "detail": self.detail,
        }

    def __str__(self) -> str:
        text = f"{self.kind} {self.key} {self.result}"
        if self.replicas is not None:
            text += f" at {pluralize(self.replicas, 'replica')}"
        if self.detail:
            text += f": {self.detail}"
        return text


async def capture_outcome(kind: str, key: Key, handover: Awaitable[HandoverOutcome]) -> HandoverOutcome:
    """Await one workload's handover, and turn its error, if any, into its outcome."""
    try:
        return await handover
    except SkipError as reason:
        return HandoverOutcome(kind, key, HandoverResult.SKIPPED, str(reason))
    except (ApiError, UserError) as error:
        return build_failure(kind, key, error)


def build_failure(kind: str, key: Key, error: ApiError | UserError) -> HandoverOutcome:
    if isinstance(error, ApiError):
        error = convert_api_error(error)
    return HandoverOutcome(kind, key, HandoverResult.FAILED, str(error))
