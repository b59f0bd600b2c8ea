"""Each member's share of a service."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from servicescale.api.conditions import Readiness
from servicescale.api.federated_service import MemberShare
from servicescale.federation.cover import add_cover, release_cover
from servicescale.federation.draft import PlacementDraft
from servicescale.federation.homes import place_homes
from servicescale.federation.view import FederationView


class Placement(NamedTuple):
    shares: Mapping[str, MemberShare]
    problem: Readiness | None
    """Why the count or the constraints cannot be met."""
    next_step: datetime | None
    """When displaced replicas next move home."""


def compute_placement(view: FederationView, now: datetime) -> Placement:
    draft = PlacementDraft(view, now)
    home_problem = place_homes(draft)
    next_step = release_cover(draft)
    cover_problem = add_cover(draft)
    shares = {share.name: share for share in draft.build_shares()}
    return Placement(shares, cover_problem or home_problem, next_step)
