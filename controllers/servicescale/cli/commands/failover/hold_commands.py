"""`servicescale failover hold`, `resume` and `step`."""

from functools import partial
from typing import Annotated

import typer

from servicescale.cli.commands.failover.options import (
    HiddenNamespaceOption,
    HiddenYesOption,
    NameArgument,
    ReasonOption,
    WaitOption,
)
from servicescale.cli.support import flags
from servicescale.cli.support.clusters import run_on_clusters


def hold(
    name: NameArgument,
    reason: ReasonOption = None,
    dry_run: flags.DryRunOption = False,
    output: flags.OutputOption = None,
    _namespace: HiddenNamespaceOption = None,
    _yes: HiddenYesOption = False,
    kubeconfig: flags.KubeconfigOption = None,
    context: flags.ContextsOption = None,
) -> None:
    """Keep the failback from moving. This may come before `stop`."""
    from servicescale.cli.commands.failover import actions

    work = partial(actions.hold, name=name, reason=reason, output=output)
    run_on_clusters(kubeconfig, context, work, output, dry_run=dry_run)


def resume(
    name: NameArgument,
    reason: ReasonOption = None,
    wait: WaitOption = False,
    timeout: flags.TimeoutOption = None,
    dry_run: flags.DryRunOption = False,
    output: flags.OutputOption = None,
    _namespace: HiddenNamespaceOption = None,
    _yes: HiddenYesOption = False,
    kubeconfig: flags.KubeconfigOption = None,
    context: flags.ContextsOption = None,
) -> None:
    """Lift the hold. Gates and failback.manual still apply."""
    from servicescale.cli.commands.failover import actions

    options = actions.WaitOptions(wait, flags.parse_timeout(timeout), output)
    work = partial(actions.resume, name=name, reason=reason, options=options)
    run_on_clusters(kubeconfig, context, work, output, dry_run=dry_run)


def step(
    name: NameArgument,
    reason: ReasonOption = None,
    skip_gates: Annotated[bool, typer.Option("--skip-gates", help="Take this step whatever the gates say.")] = False,
    wait: WaitOption = True,
    timeout: flags.TimeoutOption = None,
    dry_run: flags.DryRunOption = False,
    output: flags.OutputOption = None,
    _namespace: HiddenNamespaceOption = None,
    _yes: HiddenYesOption = False,
    kubeconfig: flags.KubeconfigOption = None,
    context: flags.ContextsOption = None,
) -> None:
    """Take one step of the failback, and hold again.

    Exits 1 if a gate holds the step.
    """
    from servicescale.cli.commands.failover import actions

    options = actions.WaitOptions(wait, flags.parse_timeout(timeout), output)
    work = partial(actions.step, name=name, reason=reason, options=options, skip_gates=skip_gates)
    run_on_clusters(kubeconfig, context, work, output, dry_run=dry_run)
