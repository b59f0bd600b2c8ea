"""The entry point, and the list of commands."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

from servicescale.api.errors import UserError
from servicescale.cli.commands import (
    adoption,
    capacity,
    catalog,
    cluster,
    crds,
    deps,
    doctor,
    explain,
    importing,
    intent,
    pack,
    recommend,
    rollback,
    run,
    sandbox,
    simulate,
    status,
    ui,
    wait,
    webhook,
)
from servicescale.cli.commands.demo import command as demo
from servicescale.cli.commands.failover import command as failover
from servicescale.cli.support import terminal
from servicescale.cli.support.arguments import build_grammar, normalize_arguments

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo.demo)
app.command()(adoption.adopt)
app.command()(adoption.release)
app.add_typer(intent.app, name="intent")
app.command()(status.status)
app.command()(ui.ui)
app.command()(explain.explain)
app.command()(wait.wait)
app.command()(rollback.rollback)
app.add_typer(failover.app, name="failover")
app.command()(capacity.capacity)
app.command()(deps.deps)
app.add_typer(cluster.app, name="cluster")
app.command()(recommend.recommend)
app.command()(doctor.doctor)
app.command()(run.run)
app.command()(webhook.webhook)
app.command()(crds.crds)
app.add_typer(sandbox.app, name="sandbox")
app.command()(pack.pack)
app.command()(catalog.catalog)
app.command()(simulate.simulate)
app.command("import")(importing.import_)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        terminal.show(f"servicescale {version('servicescale')}")
        raise typer.Exit


@app.callback()
def root(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Let every orchestrator state an intent, and one controller set the replica count.

    As with kubectl, --kubeconfig, --context and -n may come before or after the command.
    """


_SANDBOX_MODULES = ("psutil", "rattler", "trustme")


def main() -> None:
    # Imports and caches make many objects and little garbage. By default, collecting takes a tenth of all CPU.
    gc.set_threshold(50_000, 20, 100)
    # The interpreter's last collection would walk every object, only to exit.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Escape what the locale cannot encode, as stderr does.
        sys.stdout.reconfigure(errors="backslashreplace")
    command = typer.main.get_command(app)
    try:
        command(normalize_arguments(sys.argv[1:], build_grammar(command)))
    except UserError as error:
        terminal.fail(error)
        raise SystemExit(error.exit_code) from None
    except ModuleNotFoundError as error:
        if error.name not in _SANDBOX_MODULES:
            raise
        problem = f"the sandbox needs the module {error.name}, which the container image leaves out"
        terminal.fail(UserError(f"{problem}; run this from an install with pip or uv"))
        raise SystemExit(1) from None
