"""`servicescale sandbox up` and `servicescale sandbox down`."""

import shlex
import signal
from pathlib import Path
from typing import Annotated

import typer

from servicescale.cli.support import terminal
from servicescale.sandbox.options import Options

app = typer.Typer(no_args_is_help=True, help="Run a real Kubernetes control plane here, with no Docker and no root.")

DirectoryOption = Annotated[
    Path, typer.Option("--dir", help="The directory that holds the sandbox's kubeconfig, data and logs.")
]
_DEFAULTS = Options()


@app.command()
def up(
    directory: DirectoryOption,
    name: Annotated[str, typer.Option(help="The name of the kubeconfig's context, cluster and user.")] = _DEFAULTS.name,
    nodes: Annotated[int, typer.Option(help="How many nodes, spread over three zones.")] = _DEFAULTS.nodes,
    node_cpu: Annotated[float, typer.Option(help="Cores of each node, with 4 GiB a core.")] = _DEFAULTS.node_cpu,
    controller_manager: Annotated[bool, typer.Option(help="Run kube-controller-manager.")] = True,
    scheduler: Annotated[bool, typer.Option(help="Run kube-scheduler.")] = True,
    kubelet: Annotated[bool, typer.Option(help="Simulate nodes, pods and their metrics.")] = True,
) -> None:
    """Start a sandbox with our CRDs, and return when it is ready."""
    from servicescale.sandbox import lifecycle

    # SIGTERM during the start cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sandbox = lifecycle.up(directory, Options(nodes, node_cpu, controller_manager, scheduler, kubelet, name=name))
    terminal.info(f"The sandbox is ready at {sandbox.server}. To use it:")
    terminal.show(f'export KUBECONFIG={_quote(sandbox.kubeconfig)} PATH={_quote(sandbox.bin_dir)}:"$PATH"')
    terminal.info(f"To stop it: servicescale sandbox down --dir {_quote(directory)}")


@app.command()
def down(directory: DirectoryOption) -> None:
    """Stop a sandbox and discard its cluster. Its logs stay."""
    from servicescale.sandbox import lifecycle

    was_running = lifecycle.down(directory)
    terminal.info(f"Stopped the sandbox in {directory}." if was_running else f"No sandbox runs in {directory}.")


def _quote(path: Path) -> str:
    return shlex.quote(str(path))
