"""Who makes a change, and the reason that they give for it."""

import asyncio
import getpass
import re

from servicescale.api.errors import InputError
from servicescale.api.scale import MAX_REASON
from servicescale.runtime.client import Api
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import Resource

_SELF_REVIEWS = Resource("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews", namespaced=False)
# A failover must not wait long for a name.
_MAX_REVIEW_SECONDS = 2
# Python keeps the bytes of an argument that is not UTF-8 as lone surrogates.
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def check_reason(reason: str) -> None:
    if len(reason) > MAX_REASON:
        raise InputError(f"--reason must be at most {MAX_REASON} characters")
    if _SURROGATE.search(reason):
        raise InputError("--reason must be UTF-8 text")


async def read_username(api: Api) -> str:
    """Return the user as the API server knows them, or else the local login."""
    request = {"apiVersion": _SELF_REVIEWS.api_version, "kind": _SELF_REVIEWS.kind}
    try:
        async with asyncio.timeout(_MAX_REVIEW_SECONDS):
            review = await api.create(_SELF_REVIEWS, request)
        return str(review["status"]["userInfo"]["username"])
    except (ApiError, KeyError, TimeoutError):
        return _get_local_username()


def _get_local_username() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "an unknown user"
