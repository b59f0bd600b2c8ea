"""`servicescale doctor`."""

from typing import TYPE_CHECKING

import typer

from servicescale.cli.support import amounts, clusters, flags, terminal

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
    from servicescale.operations.doctor.ungoverned import read_ungoverned

    checked_namespace = "" if all_namespaces else namespace or ""
    all_diagnoses: list[Diagnosis] = []

    async def check_cluster(api: "Api") -> None:
        diagnoses = await run_checks(api, checked_namespace, CHECKS)
        all_diagnoses.extend(diagnoses)
        ungoverned = await read_ungoverned(api, checked_namespace)
        if output:
            findings = [diagnosis._asdict() for diagnosis in diagnoses]
            clusters.emit({"findings": findings, "notGoverned": ungoverned.dump() if ungoverned else None}, output)
        else:
            for diagnosis in diagnoses:
                terminal.show(f"{diagnosis.subject}: {diagnosis.problem}")
                terminal.show(f"  fix: {diagnosis.fix}")
            if ungoverned and ungoverned.workloads:
                terminal.show(amounts.describe_ungoverned(ungoverned.dump()))
        terminal.info(f"Problems found: {len(diagnoses)}." if diagnoses else f"All {len(CHECKS)} checks passed.")

    clusters.run_on_clusters(kubeconfig, context, check_cluster, output)
    if all_diagnoses:
        raise typer.Exit(1)
