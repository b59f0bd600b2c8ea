"""Which workloads the group adopts, and which of their labels holds the tier."""

import re
from dataclasses import dataclass
from typing import Self

from servicescale.api.errors import InputError
from servicescale.api.keys import Json
from servicescale.api.model import GROUP
from servicescale.api.selectors import LABEL_KEY_PATTERN, Selector, parse_selector_text
from servicescale.handover.annotations import AUTO_ADOPT


@dataclass(frozen=True, slots=True)
class AdoptionScope:
    tier_label: str
    selector: Selector
    namespace_selector: Selector

    @classmethod
    def parse(cls, tier_label: str = f"{GROUP}/tier", selector: str = "", namespace_selector: str = "") -> Self:
        """An empty `selector` means the workloads that have the tier label, and never all workloads."""
        if not re.fullmatch(LABEL_KEY_PATTERN, tier_label):
            raise InputError(f"--adopt-tier-label: {tier_label!r} is not the key of a label, such as example.com/tier")
        return cls(
            tier_label,
            _parse_flag("--adopt-selector", selector.strip() or tier_label),
            _parse_flag("--adopt-namespace-selector", namespace_selector),
        )

    def is_selected(self, workload: Json) -> bool:
        """The namespace's labels are not considered here."""
        metadata = workload["metadata"]
        if "deletionTimestamp" in metadata or (metadata.get("annotations") or {}).get(AUTO_ADOPT) == "false":
            return False
        return self.selector.matches(metadata.get("labels") or {})


def _parse_flag(flag: str, text: str) -> Selector:
    try:
        return parse_selector_text(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None
