"""Calls to AWS, each named by its IAM action. Credentials and endpoints come from the SDK's usual settings."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from servicescale.api.keys import Json
from servicescale.nodes.providers.interface import ProviderError, RefusedError

# Prefixes of the error codes that only a person can fix.
_PERMANENT_ERROR_PREFIXES = (
    "AccessDenied",
    "AuthFailure",
    "Blocked",
    "InvalidAMIID",
    "InvalidBlockDeviceMapping",
    "InvalidFleetConfiguration",
    "InvalidParameter",
    "InvalidUserData",
    "InvalidUserID",
    "NoSuchEntity",
    "OptInRequired",
    "ResourceNotFound",
    "Unauthorized",
    "Validation",
)
# The Pricing API is served from a few regions only. The key is the first part of the caller's region.
_PRICING_REGIONS = {"ap": "ap-south-1", "cn": "cn-northwest-1", "eu": "eu-central-1"}
_DEFAULT_PRICING_REGION = "us-east-1"
_WRITE_PREFIXES = ("Create", "Delete", "Terminate")


def build_error(action: str, code: str, message: str) -> ProviderError:
    """Return an error whose reason is AWS's code, reduced to the characters that a condition's reason allows."""
    error_class = RefusedError if code.startswith(_PERMANENT_ERROR_PREFIXES) else ProviderError
    reason = "".join(filter(str.isalnum, code))
    if not reason[:1].isalpha():
        reason = "CloudError"
    return error_class(reason, f"{action}: {code}: {message}")


def build_filters(values_by_name: dict[str, list[str]]) -> list[Json]:
    return [{"Name": name, "Values": values} for name, values in values_by_name.items()]


def build_tag_filters(tags: dict[str, str]) -> list[Json]:
    """The value * matches any value."""
    pairs = [("tag-key", key) if value == "*" else (f"tag:{key}", value) for key, value in tags.items()]
    return [{"Name": name, "Values": [value]} for name, value in pairs]


def parse_tags(resource: Json) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in resource.get("Tags", ())}


def format_tags(tags: dict[str, str]) -> list[Json]:
    return [{"Key": key, "Value": value} for key, value in sorted(tags.items())]


class AwsSession:
    """The SDK's clients, each opened on first use."""

    def __init__(self, fence: Callable[[], object] | None = None) -> None:
        """`fence` is called before each write, and raises if this process is not the leader."""
        self._fence = fence
        self._sdk_session: Any = None
        self._clients: dict[tuple[str, str], Any] = {}
        self._exit_stack = AsyncExitStack()
        self._lock = asyncio.Lock()

    async def open_region(self, name: str | None) -> "RegionalClient":
        """Return a client for the named region, or else for the environment's region."""
        async with self._lock:
            if self._sdk_session is None:
                self._sdk_session = await asyncio.to_thread(_create_sdk_session)
        # EKS sets AWS_REGION, which botocore alone among the SDKs does not read.
        with _translate_errors("AWS"):
            name = name or os.environ.get("AWS_REGION") or self._sdk_session.get_config_variable("region")
        if not name:
            raise RefusedError("NoRegion", "no AWS region is set; name one, or set AWS_REGION")
        return RegionalClient(self, name)

    async def close(self) -> None:
        self._clients.clear()
        await self._exit_stack.aclose()

    async def call(self, region: str, action: str, parameters: Json) -> Json:
        from botocore import xform_name

        service, operation = action.split(":")
        if service == "pricing":
            area = region.partition("-")[0]
            region = _PRICING_REGIONS.get(area, _DEFAULT_PRICING_REGION)
        with _translate_errors(action):
            client = self._clients.get((service, region)) or await self._open_client(service, region)
            is_write = operation.startswith(_WRITE_PREFIXES) and not parameters.get("DryRun")
            if self._fence and is_write:
                self._fence()
            method = getattr(client, xform_name(operation))
            reply: Json = await method(**parameters)
            return reply

    async def _open_client(self, service: str, region: str) -> Any:
        from aiobotocore.config import AioConfig

        async with self._lock:
            if (service, region) not in self._clients:
                # Loading EC2's service model would block the event loop long enough to delay a lease renewal.
                # The SDK's session caches the model.
                loader = self._sdk_session.get_component("data_loader")
                await asyncio.to_thread(loader.load_service_model, service, "service-2")
                # The read timeout outlasts SQS's longest poll.
                config = AioConfig(
                    connect_timeout=5, read_timeout=30, max_pool_connections=50, retries=self._select_retries()
                )
                client_context = self._sdk_session.create_client(service, region_name=region, config=config)
                self._clients[service, region] = await self._exit_stack.enter_async_context(client_context)
            return self._clients[service, region]

    def _select_retries(self) -> Any:
        """Use the standard retry mode, unless the user has chosen a mode. A client's own setting would override it."""
        has_mode = "AWS_RETRY_MODE" in os.environ or "retry_mode" in self._sdk_session.get_scoped_config()
        return None if has_mode else {"mode": "standard"}


@dataclass(frozen=True, slots=True)
class RegionalClient:
    session: AwsSession
    region: str

    async def call(self, action: str, **parameters: Any) -> Json:
        return await self.session.call(self.region, action, parameters)

    async def paginate(self, action: str, items_key: str, **parameters: Any) -> AsyncIterator[Any]:
        """Yield the items of every page. A page may be empty and still not be the last."""
        while True:
            page = await self.call(action, **parameters)
            for item in page.get(items_key, ()):
                yield item
            next_token = page.get("NextToken")
            if not next_token or next_token == parameters.get("NextToken"):
                return
            parameters["NextToken"] = next_token

    async def list_all(self, action: str, items_key: str, **parameters: Any) -> list[Json]:
        return [item async for item in self.paginate(action, items_key, **parameters)]


def _create_sdk_session() -> Any:
    try:
        from aiobotocore.session import get_session
    except ImportError:
        message = "EC2 needs the aws extra; in a clone of the repository, run: uv tool install '.[aws]'"
        raise RefusedError("MissingExtra", message) from None
    return get_session()


@contextmanager
def _translate_errors(action: str) -> Iterator[None]:
    """Turn the SDK's exceptions into ProviderErrors."""
    from aiohttp import ClientError as TransportError
    from botocore import exceptions, parsers

    try:
        yield
    except exceptions.ClientError as error:
        details = error.response.get("Error", {})
        raise build_error(action, details.get("Code") or "", details.get("Message") or "") from error
    except (exceptions.NoCredentialsError, exceptions.ProfileNotFound) as error:
        raise RefusedError("NoCredentials", f"{action}: no AWS credentials: {error}") from error
    except (exceptions.ParamValidationError, exceptions.InvalidRegionError) as error:
        raise RefusedError("InvalidParameter", f"{action}: {error}") from error
    except (exceptions.BotoCoreError, parsers.ResponseParserError, TransportError, OSError, ValueError) as error:
        cause = str(error) or type(error).__name__
        raise ProviderError("CloudUnreachable", f"{action}: {cause}") from error
