"""The sandbox and the signal handling around the demo."""

import asyncio
import shlex
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from servicescale.api.errors import InputError
from servicescale.cli.commands.ui import NoOpenOption, PortOption, open_console, resolve_contexts
from servicescale.cli.support import terminal
from servicescale.cli.support.connection import run_on_cluster

if TYPE_CHECKING:
    from servicescale.runtime.client import Api

# Long enough to see each step in the console.
_PAUSE_WITH_CONSOLE_SECONDS = 3


def demo(
    ui: Annotated[bool, typer.Option("--ui", help="Open the console beside it, and stay up until Ctrl-C.")] = False,
    port: PortOption = 0,
    no_open: NoOpenOption = False,
) -> None:
    """Watch a tiered fleet fail over and back on a real control plane, here, with no Docker and no root.

    It checks every count, exits 1 if one is wrong, and cleans up. It never uses your kubeconfig.
    """
    if not ui and (port or no_open):
        raise InputError("--port and --no-open are for the console; add --ui")
    # Each of these signals cleans up as Ctrl-C does.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda *_: signal.raise_signal(signal.SIGINT))
    started = time.monotonic()
    with _start_sandbox() as kubeconfig:
        if ui:
            _run_beside_console(kubeconfig, port, open_browser=not no_open)
        else:
            run_on_cluster(kubeconfig, None, _run_alone)
    if ui:
        terminal.show("The demo has cleaned up.")
    else:
        terminal.show(f"Every count was right. The demo took {time.monotonic() - started:.0f} s, and has cleaned up.")
    terminal.info("For a cluster to try things on yourself: servicescale sandbox up --dir DIR")


@contextmanager
def _start_sandbox() -> Iterator[str]:
    """Yield its kubeconfig."""
    from servicescale.sandbox import lifecycle

    terminal.info(
        "Starting etcd, the API server, the controller manager and the scheduler. Only the kubelet is simulated."
    )
    with (
        tempfile.TemporaryDirectory(prefix="servicescale-demo-") as directory,
        lifecycle.running(Path(directory)) as sandbox,
    ):
        yield str(sandbox.kubeconfig)


async def _run_alone(api: "Api") -> None:
    from servicescale.cli.commands.demo import scenario
    from servicescale.runtime.tasks import race

    await race(scenario.run_controllers(api, elect=False), scenario.run_steps(api))


def _run_beside_console(kubeconfig: str, port: int, *, open_browser: bool) -> None:
    """Return on Ctrl-C after the last step. Before that, Ctrl-C is an interruption as usual."""
    from servicescale.cli.commands.demo import fleet, scenario
    from servicescale.runtime.tasks import race

    start_again = ["servicescale", "failover", "start", fleet.FAILOVER_NAME, "--kubeconfig", kubeconfig]
    has_finished = False

    async def run_steps_and_stay(api: "Api", url: str) -> None:
        nonlocal has_finished
        await scenario.run_steps(api, _PAUSE_WITH_CONSOLE_SECONDS)
        has_finished = True
        terminal.show("")
        terminal.show(f"Every count was right. The cluster stays up until Ctrl-C, and so does the console: {url}")
        terminal.show(f"To fail over again: {shlex.join(start_again)}")
        await asyncio.Event().wait()

    async def run(api: "Api") -> None:
        async with open_console(kubeconfig, resolve_contexts(kubeconfig, ()), port, open_browser=open_browser) as url:
            # The console warns of a controller that holds no Lease.
            await race(scenario.run_controllers(api, elect=True), run_steps_and_stay(api, url))

    try:
        run_on_cluster(kubeconfig, None, run)
    except KeyboardInterrupt:
        if not has_finished:
            raise
