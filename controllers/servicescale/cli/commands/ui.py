"""`servicescale ui`."""

import os
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

import typer

from servicescale.cli.support import flags, serving, terminal
from servicescale.cli.support.connection import run_event_loop
from servicescale.operations.contexts import expand_contexts

PortOption = Annotated[
    int,
    typer.Option(
        min=0,
        max=65535,
        metavar="P",
        show_default=False,
        help="The console's port. By default a free one.",
    ),
]
NoOpenOption = Annotated[bool, typer.Option("--no-open", help="Only print the console's URL, and open no browser.")]


def ui(
    port: PortOption = 0,
    no_open: NoOpenOption = False,
    # The console shows every namespace, but an alias may give this flag to every command.
    _namespace: Annotated[str | None, typer.Option("--namespace", "-n", hidden=True)] = None,
    kubeconfig: flags.KubeconfigOption = None,
    contexts: flags.ContextsOption = None,
) -> None:
    """Serve the console: a live, read-only web page of one or more clusters, on this machine only.

    It prints its URL, which holds a token, and runs until Ctrl-C.
    """
    names = resolve_contexts(kubeconfig, contexts or ())
    # The pages say which watches fail, so the warnings about them are left out.
    serving.configure_logs(serving.LogLevel.ERROR, serving.LogFormat.TEXT)

    async def serve() -> None:
        stop = serving.create_stop_event()
        async with open_console(resolve_kubeconfig(kubeconfig), names, port, open_browser=not no_open):
            terminal.info(f"The console shows {', '.join(names)}. Ctrl-C stops it.")
            await stop.wait()

    run_event_loop(serve())


@asynccontextmanager
async def open_console(
    kubeconfig: str | None, contexts: Sequence[str], port: int, *, open_browser: bool
) -> AsyncIterator[str]:
    """Run the console until the block ends. Prints its URL, and yields it."""
    import webbrowser

    from servicescale.console.server import run_console

    async with run_console(kubeconfig, contexts, port) as console:
        terminal.show(console.url)
        if open_browser:
            # With some browsers, the call returns only when the browser exits.
            threading.Thread(target=webbrowser.open, args=[console.create_single_use_url()], daemon=True).start()
        yield console.url


def resolve_contexts(kubeconfig: str | None, values: Sequence[str]) -> list[str]:
    """A lone context that cannot be used is an error. One among several is shown as unreachable."""
    from servicescale.runtime.credentials import find_kubeconfigs
    from servicescale.runtime.kubeconfig import read_context

    files = find_kubeconfigs(kubeconfig)
    names = expand_contexts(kubeconfig, values)
    if len(names) > 1:
        return names
    return [read_context(files, next(iter(names), None)).name]


def resolve_kubeconfig(flag: str | None) -> str | None:
    """The commands that the pages offer must reach the same cluster from any directory, and from any terminal.

    Another terminal has another $KUBECONFIG, in which a context such as `default` may be another cluster.
    """
    kubeconfig = flag or os.environ.get("KUBECONFIG")
    if not kubeconfig:
        return None
    return os.pathsep.join(str(Path(part).absolute()) for part in kubeconfig.split(os.pathsep) if part)
