"""Running an operation against one cluster."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from servicescale.api.errors import InputError
from servicescale.cli.support.terminal import REPORTER
from servicescale.operations.contexts import expand_contexts

if TYPE_CHECKING:
    from servicescale.runtime.client import Api

T = TypeVar("T")

_FIELD_MANAGER = "servicescale-cli"


def run_on_cluster(
    kubeconfig: str | None, context: str | None, work: "Callable[[Api], Awaitable[T]]", *, dry_run: bool = False
) -> T:
    """`context` may be a glob that matches one context."""
    context = _find_one_context(kubeconfig, context)
    return run_event_loop(connect_and_run(kubeconfig, context, work, dry_run=dry_run))


def serve_on_cluster(kubeconfig: str | None, context: str | None, serve: "Callable[[Api], Awaitable[T]]") -> T:
    """Like `run_on_cluster`, for controllers and webhooks.

    Their client waits out no Retry-After, which would hold a worker, and hides no unreadable object from a list.
    """
    context = _find_one_context(kubeconfig, context)
    return run_event_loop(_run_with_client(kubeconfig, context, serve))


def _find_one_context(kubeconfig: str | None, context: str | None) -> str | None:
    if not context:
        return None
    matches = expand_contexts(kubeconfig, [context])
    if len(matches) > 1:
        problem = f"this command takes one --context, and {context!r} matches {', '.join(matches)}"
        raise InputError(f"{problem}; run it once for each")
    return matches[0]


async def connect_and_run(
    kubeconfig: str | None, context: str | None, work: "Callable[[Api], Awaitable[T]]", *, dry_run: bool
) -> T:
    """Run `work` with a command's client, which retries as kubectl does and skips what it cannot read."""
    from servicescale.operations.unreadable import UnreadableFilter
    from servicescale.runtime.client import KUBECTL_SERVER_RETRIES

    async def run_command(api: "Api") -> T:
        should_skip = UnreadableFilter(REPORTER).should_skip
        command_api = replace(api, dry_run=dry_run, should_skip=should_skip, max_server_retries=KUBECTL_SERVER_RETRIES)
        return await work(command_api)

    return await _run_with_client(kubeconfig, context, run_command)


async def _run_with_client(kubeconfig: str | None, context: str | None, work: "Callable[[Api], Awaitable[T]]") -> T:
    """An API error that `work` does not handle becomes a UserError."""
    from servicescale.operations.errors import convert_api_error
    from servicescale.runtime.client import connect
    from servicescale.runtime.errors import ApiError

    async with connect(kubeconfig, context, _FIELD_MANAGER) as api:
        try:
            return await work(api)
        except ApiError as error:
            raise convert_api_error(error) from error


def run_event_loop(main: Coroutine[Any, Any, T]) -> T:
    import uvloop

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.get_loop().set_exception_handler(_handle_loop_error)
        return runner.run(main)


def _handle_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # uvloop reports this when a request is cancelled in mid-handshake, as by Ctrl-C. Nothing awaits that connection.
    is_cancelled_handshake = "protocol" in context and "the handler is closed" in str(context.get("exception"))
    if not is_cancelled_handshake:
        loop.default_exception_handler(context)
