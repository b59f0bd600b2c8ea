"""`servicescale adopt` and `servicescale release`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from servicescale.api.errors import InputError
from servicescale.cli.support import flags, terminal
from servicescale.cli.support.connection import run_on_cluster

if TYPE_CHECKING:
    from servicescale.operations.adoption.outcomes import HandoverOutcome
    from servicescale.operations.adoption.selection import ObjectSelection

AllOption = Annotated[bool, typer.Option("--all", help="All in the namespace, or with -A in the cluster.")]
SelectorOption = Annotated[
    str | None, typer.Option("--selector", "-l", metavar="LABELS", help="The objects that match this label selector.")
]
EmitOption = Annotated[Path | None, typer.Option(metavar="DIR", help="Write files for Git here, and change nothing.")]


def adopt(
    names: Annotated[list[str] | None, typer.Argument(metavar="[KIND/NAME]...", help="Such as deploy/web.")] = None,
    everything: AllOption = False,
    selector: SelectorOption = None,
    files: flags.FilesOption = None,
    tier: Annotated[int | None, typer.Option(min=0, max=5, metavar="T", help="0 is the most critical.")] = None,
    tier_from_label: Annotated[str | None, typer.Option(metavar="KEY", help="Take each tier from this label.")] = None,
    claim_replicas: Annotated[
        bool, typer.Option("--claim-replicas", help="Also make it safe to drop replicas from the manifest.")
    ] = False,
    emit: EmitOption = None,
    dry_run: flags.DryRunOption = False,
    output: flags.OutputOption = None,
    namespace: flags.NamespaceOption = None,
    all_namespaces: flags.AllNamespacesOption = False,
    kubeconfig: flags.KubeconfigOption = None,
    context: flags.ContextOption = None,
) -> None:
    """Put workloads under a ServiceScale, and repoint their autoscalers. No count changes and no pod restarts.

    Exits 1 if a workload fails, or if one that you named is skipped.
    """
    from servicescale.handover.adoption_plan import AdoptOptions
    from servicescale.operations.adoption.adopt import adopt_workloads
    from servicescale.operations.adoption.selection import ObjectSelection
    from servicescale.operations.references import WORKLOAD_RESOURCES

    if tier is not None and tier_from_label is not None:
        raise InputError("give --tier or --tier-from-label, not both")
    if claim_replicas and emit:
        raise InputError("--emit changes nothing; run --claim-replicas by itself once the files are synced")
    selection = ObjectSelection.parse(
        names or (),
        files or (),
        WORKLOAD_RESOURCES,
        terminal.REPORTER,
        everything=everything,
        selector=selector,
        namespace=namespace,
        all_namespaces=all_namespaces,
    )
    for reference in selection.named:
        if not reference.kind:
            raise InputError(f"name the workload as KIND/NAME, such as deployment/{reference.name}")
    options = AdoptOptions(tier, tier_from_label, claim_replicas, is_named=bool(selection.named), is_for_git=bool(emit))
    outcomes = run_on_cluster(
        kubeconfig,
        context,
        lambda api: adopt_workloads(api, selection, options, emit, terminal.REPORTER),
        dry_run=dry_run,
    )
    _report_outcomes(outcomes, selection, output, dry_run=dry_run)


def release(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="The ServiceScales.")] = None,
    everything: AllOption = False,
    selector: SelectorOption = None,
    files: flags.FilesOption = None,
    emit: EmitOption = None,
    force: Annotated[
        bool,
        typer.Option("--force", help="Also release what Argo CD, Flux, Helm or a hub manages. Pause any sync first."),
    ] = False,
    dry_run: flags.DryRunOption = False,
    output: flags.OutputOption = None,
    namespace: flags.NamespaceOption = None,
    all_namespaces: flags.AllNamespacesOption = False,
    kubeconfig: flags.KubeconfigOption = None,
    context: flags.ContextOption = None,
) -> None:
    """Hand workloads back at their baseline, and point their autoscalers back. Needs no controller.

    A ServiceDeployment is deleted, and its workload and pods stay. What Argo CD, Flux or Helm manages is skipped.
    """
    from servicescale.operations.adoption.release import RELEASABLE_RESOURCES, release_services
    from servicescale.operations.adoption.selection import ObjectSelection

    selection = ObjectSelection.parse(
        names or (),
        files or (),
        RELEASABLE_RESOURCES,
        terminal.REPORTER,
        everything=everything,
        selector=selector,
        namespace=namespace,
        all_namespaces=all_namespaces,
    )
    outcomes = run_on_cluster(
        kubeconfig,
        context,
        lambda api: release_services(api, selection, emit, terminal.REPORTER, force=force),
        dry_run=dry_run,
    )
    _report_outcomes(outcomes, selection, output, dry_run=dry_run)


def _report_outcomes(
    outcomes: Sequence["HandoverOutcome"],
    selection: "ObjectSelection",
    output: terminal.OutputFormat | None,
    *,
    dry_run: bool,
) -> None:
    from servicescale.operations.adoption.outcomes import HandoverResult

    suffix = " (dry run)" if dry_run else ""
    if output:
        terminal.emit({"items": [outcome.dump() for outcome in outcomes]}, output)
    for outcome in outcomes:
        if outcome.result is HandoverResult.FAILED:
            terminal.fail(outcome)
        elif outcome.result is HandoverResult.SKIPPED:
            terminal.info(outcome)
        elif not output:
            terminal.show(f"{outcome}{suffix}")
    totals = Counter(outcome.result for outcome in outcomes)
    if len(outcomes) > 1:
        counts = ", ".join(f"{count} {result}" for result, count in totals.items())
        terminal.info(f"{counts}{suffix}.")
    elif not outcomes:
        terminal.info("Found none." if selection.all_namespaces else "Found none in this namespace; see -n and -A.")
    if totals[HandoverResult.FAILED] or (selection.named and totals[HandoverResult.SKIPPED]):
        raise typer.Exit(1)
