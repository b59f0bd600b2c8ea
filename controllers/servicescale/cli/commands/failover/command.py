"""The flags and help of `servicescale failover`."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from servicescale.api.errors import InputError
from servicescale.cli.commands.failover import hold_commands, run_commands
from servicescale.cli.commands.failover.options import (
    HiddenNamespaceOption,
    HiddenYesOption,
    NameArgument,
    ReasonOption,
    WaitOption,
)
from servicescale.cli.support import flags, terminal
from servicescale.cli.support.clusters import run_on_clusters
from servicescale.cli.support.flags import ContextsOption

if TYPE_CHECKING:
    from servicescale.runtime.client import Api

app = typer.Typer(no_args_is_help=True, help="Raise the critical tiers and shed the rest, and later fail back.")

PercentOption = Annotated[
    list[str] | None, typer.Option(metavar="TIER=P", help="Override a tier's percentage. Can be repeated.")
]
DrillNamespacesOption = Annotated[
    list[str] | None,
    typer.Option("--namespace", "-n", metavar="NAME", help="Limit a drill to this namespace. Can be repeated."),
]
ExemptOption = Annotated[
    list[str] | None, typer.Option(metavar="NS/SERVICE", help="Leave this service alone. Can be repeated.")
]
AtOption = Annotated[
    str | None,
    typer.Option(metavar="now|peak", help="Take the present counts, or the peaks. By default spec.viability's."),
]
WithoutZoneOption = Annotated[
    str | None,
    typer.Option(
        metavar="ZONE|any|none", help="Take this zone, or each in turn, as lost. By default spec.viability's."
    ),
]


@app.command()
def plan(
    name: NameArgument,
    files: Annotated[
        list[str] | None,
        typer.Option(
            "--filename", "-f", metavar="FILE|DIR|-", help="Plan from manifests, with no cluster. Can be repeated."
        ),
    ] = None,
    catalog: Annotated[
        str | None, typer.Option(metavar="FILE", help="Instance types and prices, for -f and for Karpenter's pools.")
    ] = None,
    percent: PercentOption = None,
    exempt: ExemptOption = None,
    at: AtOption = None,
    without_zone: WithoutZoneOption = None,
    shed_steering: Annotated[
        bool | None,
        typer.Option(help="Assume that the controller chooses which pods are shed. By default as the status says."),
    ] = None,
    drill: Annotated[bool, typer.Option("--drill", help="Plan a drill, which sheds in full.")] = False,
    namespaces: DrillNamespacesOption = None,
    output: flags.OutputOption = None,
    kubeconfig: flags.KubeconfigOption = None,
    context: ContextsOption = None,
) -> None:
    """Show what engaging would raise, shed and launch, and any blockers. It changes nothing.

    Exits 1 if the raised tiers will not fit, or if that is unknown.
    """
    from servicescale.catalog.file import read_catalog
    from servicescale.cli.commands.failover import plan_view
    from servicescale.operations.failover.assumptions import AssumptionFlags
    from servicescale.operations.failover.incident import IncidentRequest
    from servicescale.operations.failover.plan import plan_from_files

    if files and len(set(context or ())) > 1:
        raise InputError("-f plans from files, and reads no cluster; drop -f, or drop --context")
    # Without --drill, -n is ignored, since an alias may give that flag to every command.
    drill_namespaces = namespaces if drill else None
    request = IncidentRequest.parse(percent or (), exempt or (), drill=drill, namespaces=drill_namespaces or ())
    assumed = AssumptionFlags(at=at, without_zone=without_zone, shed_steering=shed_steering)
    instance_types = () if catalog is None else read_catalog(catalog)
    if not files:
        from servicescale.cli.commands.failover import actions

        run_on_clusters(
            kubeconfig, context, lambda api: actions.plan(api, name, request, assumed, instance_types, output), output
        )
        return
    with _pause_garbage_collection():
        computed = plan_from_files(files, name, request, assumed, instance_types, terminal.REPORTER)
    plan_view.report_plan(computed.failover, computed.document, output)


@app.command()
def size(
    name: NameArgument,
    files: Annotated[
        list[str] | None,
        typer.Option(
            "--filename", "-f", metavar="FILE|DIR|-", help="Size from manifests, with no cluster. Can be repeated."
        ),
    ] = None,
    catalog: Annotated[
        str | None, typer.Option(metavar="FILE", help="Instance types and prices, for the saving.")
    ] = None,
    at: AtOption = None,
    without_zone: WithoutZoneOption = None,
    output: flags.OutputOption = None,
    _namespace: HiddenNamespaceOption = None,
    kubeconfig: flags.KubeconfigOption = None,
    context: ContextsOption = None,
) -> None:
    """Find the fewest of today's nodes that carry both a normal day and the failover. It changes nothing.

    Exits 1, and names no node to remove, if the failover is not viable or if that is unknown.
    """
    from servicescale.catalog.file import read_catalog
    from servicescale.cli.commands.failover.size_view import report_size
    from servicescale.operations.failover.assumptions import AssumptionFlags
    from servicescale.operations.failover.size import size_from_cluster, size_from_files

    if files and len(set(context or ())) > 1:
        raise InputError("-f sizes from files, and reads no cluster; drop -f, or drop --context")
    assumed = AssumptionFlags(at=at, without_zone=without_zone)
    instance_types = () if catalog is None else read_catalog(catalog)

    async def size_cluster(api: "Api") -> None:
        report_size(name, await size_from_cluster(api, name, assumed, instance_types, terminal.REPORTER), output)

    with _pause_garbage_collection():
        if files:
            report_size(name, size_from_files(files, name, assumed, instance_types, terminal.REPORTER), output)
        else:
            run_on_clusters(kubeconfig, context, size_cluster, output)


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """A dump of a cluster is millions of objects with no cycles. Collecting garbage would take a third of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@app.command()
def start(
    name: NameArgument,
    percent: PercentOption = None,
    exempt: ExemptOption = None,
    drill: Annotated[
        bool, typer.Option("--drill", help="Run a drill, which sheds in full and ends by itself.")
    ] = False,
    namespaces: DrillNamespacesOption = None,
    lifetime: Annotated[
        str | None, typer.Option("--for", metavar="DURATION", help="How long a drill lasts. By default 30m.")
    ] = None,
    reason: ReasonOption = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    wait: WaitOption = True,
    timeout: flags.TimeoutOption = None,
    dry_run: flags.DryRunOption = False,
    output: flags.OutputOption = None,
    kubeconfig: flags.KubeconfigOption = None,
    context: ContextsOption = None,
) -> None:
    """Show what a Failover will touch, ask, and engage it.

    Exits 1 if you decline, if the wait times out, or if some services are blocked.
    """
    from servicescale.cli.commands.failover import actions
    from servicescale.operations.failover.incident import IncidentRequest

    request = IncidentRequest.parse(
        percent or (), exempt or (), drill=drill, namespaces=namespaces or (), lifetime=lifetime, reason=reason
    )
    options = actions.WaitOptions(wait, flags.parse_timeout(timeout), output)
    run_on_clusters(
        kubeconfig, context, lambda api: actions.start(api, name, request, options, yes=yes), output, dry_run=dry_run
    )


@app.command()
def stop(
    name: NameArgument,
    wait: WaitOption = True,
    timeout: flags.TimeoutOption = None,
    dry_run: flags.DryRunOption = False,
    output: flags.OutputOption = None,
    namespace: HiddenNamespaceOption = None,
    _yes: HiddenYesOption = False,
    kubeconfig: flags.KubeconfigOption = None,
    context: ContextsOption = None,
) -> None:
    """Fail back, at the pace that the Failover sets."""
    from servicescale.cli.commands.failover import actions

    options = actions.WaitOptions(wait, flags.parse_timeout(timeout), output)
    run_on_clusters(
        kubeconfig, context, lambda api: actions.stop(api, name, namespace, options), output, dry_run=dry_run
    )


@app.command()
def status(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="The Failover. By default all.")] = None,
    output: flags.OutputOption = None,
    _namespace: HiddenNamespaceOption = None,
    kubeconfig: flags.KubeconfigOption = None,
    context: ContextsOption = None,
) -> None:
    """Show the phase, the progress by tier, what is blocked, and the last computed plan."""
    from servicescale.cli.commands.failover import actions

    run_on_clusters(kubeconfig, context, lambda api: actions.show_status(api, name, output), output)


@app.command()
def exempt(
    name: NameArgument,
    services: Annotated[list[str], typer.Argument(metavar="NS/SERVICE...", help="The ServiceScales.")],
    undo: Annotated[bool, typer.Option("--undo", help="Put the services back under the failover.")] = False,
    dry_run: flags.DryRunOption = False,
    output: flags.OutputOption = None,
    namespace: flags.NamespaceOption = None,
    _yes: HiddenYesOption = False,
    kubeconfig: flags.KubeconfigOption = None,
    context: ContextsOption = None,
) -> None:
    """Take services out of a running failover, until it ends."""
    from servicescale.cli.commands.failover import actions
    from servicescale.operations.failover.incident import parse_service_key

    keys = [parse_service_key(text, namespace) for text in services]
    run_on_clusters(
        kubeconfig, context, lambda api: actions.exempt(api, name, keys, output, undo=undo), output, dry_run=dry_run
    )


@app.command()
def promote(
    name: NameArgument,
    services: Annotated[list[str], typer.Argument(metavar="NS/SERVICE...", help="The ServiceScales.")],
    tier: Annotated[int | None, typer.Option(metavar="T", min=0, max=5, help="The tier to count them as.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Put the services back in their usual tiers.")] = False,
    dry_run: flags.DryRunOption = False,
    output: flags.OutputOption = None,
    namespace: flags.NamespaceOption = None,
    _yes: HiddenYesOption = False,
    kubeconfig: flags.KubeconfigOption = None,
    context: ContextsOption = None,
) -> None:
    """Count services, and what they depend on, as another tier until a running failover ends."""
    from servicescale.cli.commands.failover.promote import promote
    from servicescale.operations.failover.incident import parse_service_key

    if tier is None and not undo:
        raise InputError("give the tier to count the service as, like --tier 0, or --undo")
    keys = [parse_service_key(text, namespace) for text in services]
    new_tier = None if undo else tier
    run_on_clusters(
        kubeconfig, context, lambda api: promote(api, name, keys, new_tier, output), output, dry_run=dry_run
    )


app.command()(hold_commands.hold)
app.command()(hold_commands.resume)
app.command()(hold_commands.step)
app.command()(run_commands.history)
app.command()(run_commands.report)
