"""`servicescale doctor`."""

from typing import TYPE_CHECKING

import typer

from servicescale.cli.support import clusters, flags, terminal

if TYPE_CHECKING:
    from servicescale.operations.doctor.inventory import Diagnosis
    from servicescale.runtime.client import Api


def doctor(
    output: flags.OutputOption = None,
    namespace: flags.NamespaceOption = None,
    all_namespaces: flags.AllNamespacesOption = False,
    kubeconfig: flags.KubeconfigOption = None,
    context: flags.ContextsOption = None,
) -> None:
    """Find problems, each with its fix. It looks at every namespace unless you give -n, and changes nothing.

    Exits 1 if it finds anything.
    """
    from servicescale.operations.doctor.checks import CHECKS
    from servicescale.operations.doctor.runner import run_checks

    checked_namespace = "" if all_namespaces else namespace or ""
    all_diagnoses: list[Diagnosis] = []

    async def check_cluster(api: "Api") -> None:
        diagnoses = await run_checks(api, checked_namespace, CHECKS)
        all_diagnoses.extend(diagnoses)
        if output:
            clusters.emit({"findings": [diagnosis._asdict() for diagnosis in diagnoses]}, output)
        else:
            for diagnosis in diagnoses:
                terminal.show(f"{diagnosis.subject}: {diagnosis.problem}")
                terminal.show(f"  fix: {diagnosis.fix}")
        terminal.info(f"Problems found: {len(diagnoses)}." if diagnoses else f"All {len(CHECKS)} checks passed.")

    clusters.run_on_clusters(kubeconfig, context, check_cluster, output)
    if all_diagnoses:
        raise typer.Exit(1)
