"""The flags and help of `servicescale intent`."""

from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from servicescale.api.errors import InputError
from servicescale.cli.support import flags
from servicescale.cli.support.clusters import run_on_clusters

if TYPE_CHECKING:
    from servicescale.operations.bulk_intents import ServiceFilter
    from servicescale.operations.references import Reference
    from servicescale.runtime.client import Api

app = typer.Typer(no_args_is_help=True, help="List, set or clear the replica counts that writers want for services.")

NameArgument = Annotated[
    str | None, typer.Argument(metavar="[NAME]", help="The ServiceScale, or its workload as KIND/NAME. Not with --all.")
]
WriterArgument = Annotated[
    str | None, typer.Argument(metavar="WRITER", help="The intent's name, such as oncall or deployment.")
]
AllOption = Annotated[
    bool, typer.Option("--all", help="Every service in the namespace, or those that -A, -l and --tier select.")
]
SelectorOption = Annotated[
    str | None, typer.Option("--selector", "-l", metavar="SELECTOR", help="Only ServiceScales with these labels.")
]
TiersOption = Annotated[
    list[str] | None, typer.Option("--tier", metavar="T[,T]", help="Only services of this tier. Can be repeated.")
]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="With --all, do not ask first.")]


@app.command("list")
def list_intents(
    writer: Annotated[str | None, typer.Option("--writer", metavar="WRITER", help="Only this writer's.")] = None,
    selector: SelectorOption = None,
    tiers: TiersOption = None,
    output: flags.OutputOption = None,
    namespace: flags.NamespaceOption = None,
    all_namespaces: flags.AllNamespacesOption = False,
    kubeconfig: flags.KubeconfigOption = None,
    context: flags.ContextsOption = None,
) -> None:
    """List the intents that are in force, and which of them decide a count."""
    from servicescale.cli.commands import intent_actions as actions
    from servicescale.operations.bulk_intents import ServiceFilter

    services = ServiceFilter.parse(namespace, selector, tiers or (), all_namespaces=all_namespaces)
    run_on_clusters(kubeconfig, context, lambda api: actions.list_intents(api, services, writer, output), output)


@app.command("set")
def set_intent(
    name: NameArgument = None,
    writer: WriterArgument = None,
    replicas: Annotated[int | None, typer.Option(metavar="N", help="Run exactly this many.")] = None,
    floor: Annotated[int | None, typer.Option("--min", metavar="N", help="Run at least this many.")] = None,
    cap: Annotated[int | None, typer.Option("--max", metavar="N", help="Run at most this many.")] = None,
    freeze: Annotated[bool, typer.Option("--freeze", help="Pin the count that is running now.")] = False,
    priority: Annotated[int | None, typer.Option(metavar="P", help="By default 1000, above any failover.")] = None,
    lifetime: Annotated[
        str | None, typer.Option("--for", metavar="DURATION", help="Expire after this long, such as 30m.")
    ] = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="A note that `explain` shows.")] = None,
    everything: AllOption = False,
    selector: SelectorOption = None,
    tiers: TiersOption = None,
    yes: YesOption = False,
    dry_run: flags.DryRunOption = False,
    output: flags.OutputOption = None,
    namespace: flags.NamespaceOption = None,
    all_namespaces: flags.AllNamespacesOption = False,
    kubeconfig: flags.KubeconfigOption = None,
    context: flags.ContextsOption = None,
) -> None:
    """Write an intent, replacing the writer's previous one, and print the resulting count.

    With --all, show the services and ask first. Exits 1 if any of them fails; it is then safe to run again.
    """
    from servicescale.cli.commands import intent_actions as actions
    from servicescale.operations import intents
    from servicescale.operations.bulk_intents import ServiceFilter

    services = ServiceFilter.parse(namespace, selector, tiers or (), all_namespaces=all_namespaces)
    target = _parse_target([name, writer], services, everything=everything)
    request = intents.IntentRequest.parse(
        target.writer,
        replicas=replicas,
        floor=floor,
        cap=cap,
        freeze=freeze,
        priority=priority,
        lifetime=lifetime,
        reason=reason,
    )

    async def write(api: "Api") -> None:
        if target.service:
            actions.show_change(api, await intents.set_intent(api, target.service, namespace, request), output)
        else:
            await actions.set_all(api, services, request, output, yes=yes)

    run_on_clusters(kubeconfig, context, write, output, dry_run=dry_run)


@app.command("clear")
def clear_intent(
    name: NameArgument = None,
    writer: WriterArgument = None,
    everything: AllOption = False,
    selector: SelectorOption = None,
    tiers: TiersOption = None,
    yes: YesOption = False,
    dry_run: flags.DryRunOption = False,
    output: flags.OutputOption = None,
    namespace: flags.NamespaceOption = None,
    all_namespaces: flags.AllNamespacesOption = False,
    kubeconfig: flags.KubeconfigOption = None,
    context: flags.ContextsOption = None,
) -> None:
    """Remove an intent, and print the resulting count.

    With --all, show the services and ask first. Exits 1 if any of them fails; it is then safe to run again.
    """
    from servicescale.cli.commands import intent_actions as actions
    from servicescale.operations import intents
    from servicescale.operations.bulk_intents import ServiceFilter

    services = ServiceFilter.parse(namespace, selector, tiers or (), all_namespaces=all_namespaces)
    target = _parse_target([name, writer], services, everything=everything)

    async def write(api: "Api") -> None:
        if target.service:
            actions.show_change(api, await intents.clear_intent(api, target.service, namespace, target.writer), output)
        else:
            await actions.clear_all(api, services, target.writer, output, yes=yes)

    run_on_clusters(kubeconfig, context, write, output, dry_run=dry_run)


class _WriteTarget(NamedTuple):
    # None with --all.
    service: "Reference | None"
    writer: str


def _parse_target(arguments: list[str | None], services: "ServiceFilter", *, everything: bool) -> _WriteTarget:
    from servicescale.operations.references import parse_reference

    words = [word for word in arguments if word is not None]
    if len(words) != (1 if everything else 2):
        raise InputError("give NAME WRITER for one service, or --all WRITER for many")
    if everything:
        return _WriteTarget(None, words[0])
    if services.all_namespaces or services.selector or services.tiers:
        raise InputError("-A, -l and --tier go with --all; for a NAME, give its namespace with -n")
    return _WriteTarget(parse_reference(words[0]), words[1])
