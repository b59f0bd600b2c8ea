"""`servicescale rollback`."""

from typing import Annotated

import typer

from servicescale.api.keys import Key
from servicescale.cli.support import flags, terminal
from servicescale.cli.support.connection import run_on_cluster


def rollback(
    name: Annotated[str, typer.Argument(metavar="[KIND/]NAME", help="A ServiceDeployment or a FederatedService.")],
    dry_run: flags.DryRunOption = False,
    output: flags.OutputOption = None,
    namespace: flags.NamespaceOption = None,
    kubeconfig: flags.KubeconfigOption = None,
    context: flags.ContextOption = None,
) -> None:
    """Write the last template that succeeded into the spec."""
    from servicescale.operations.objects import drop_managed_fields
    from servicescale.operations.references import parse_reference
    from servicescale.operations.rollback import roll_back

    reference = parse_reference(name)
    result = run_on_cluster(kubeconfig, context, lambda api: roll_back(api, reference, namespace), dry_run=dry_run)
    subject = f"{result.resource.kind} {Key.of(result.raw)}"
    if output:
        terminal.emit(drop_managed_fields(result.raw), output)
    elif result.is_changed:
        suffix = " (dry run)" if dry_run else ""
        terminal.show(f"{subject}: the spec has the last template that succeeded again{suffix}")
    else:
        terminal.show(f"{subject}: unchanged; its template is the last one that succeeded")
