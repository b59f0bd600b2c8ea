"""`servicescale recommend`."""

from typing import TYPE_CHECKING, Annotated

import typer

from servicescale.api.errors import InputError
from servicescale.api.keys import Json, Key
from servicescale.cli.support import clusters, flags, terminal

if TYPE_CHECKING:
    from servicescale.runtime.client import Api

_MIB = 2**20
_GIB = 2**30
_HEADERS = ["NAME", "CONTAINER", "MODE", "PODS", "CPU", "RECOMMENDED", "SAVED", "MEMORY", "RECOMMENDED", "SAVED"]
_AMOUNT_FIELDS = ("request", "target", "saved")


def recommend(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="By default all VerticalScales.")
    ] = None,
    namespace: flags.NamespaceOption = None,
    all_namespaces: flags.AllNamespacesOption = False,
    output: flags.OutputOption = None,
    kubeconfig: flags.KubeconfigOption = None,
    context: flags.ContextsOption = None,
) -> None:
    """List requests against the recommendations of VerticalScales, with the cores and memory to be saved."""
    from servicescale.operations.recommend import read_savings

    if names and all_namespaces:
        raise InputError("a NAME is looked up in one namespace, so leave out -A")

    async def read_and_show(api: "Api") -> None:
        listed_namespace = "" if all_namespaces else namespace or api.namespace
        report = await read_savings(api, listed_namespace, names or ())
        _show_report(report, output, with_namespace=all_namespaces)

    clusters.run_on_clusters(kubeconfig, context, read_and_show, output)


def _show_report(report: Json, output: terminal.OutputFormat | None, *, with_namespace: bool) -> None:
    if output:
        clusters.emit(report, output)
        return
    if report["containers"]:
        show_savings(report, with_namespace=with_namespace)
    elif not report["notes"]:
        terminal.info("No VerticalScales found. One with the updateMode Off only recommends, and changes nothing.")
    for note in report["notes"]:
        terminal.warn(f"{Key(note['namespace'], note['name'])}: {note['message']}")


def show_savings(report: Json, *, with_namespace: bool) -> None:
    rows = []
    for container in report["containers"]:
        row = [container["namespace"]] if with_namespace else []
        row += [container[field] for field in ("name", "container", "updateMode", "pods")]
        row += [_format_cores(container["cpu"][field]) for field in _AMOUNT_FIELDS]
        row += [_format_bytes(container["memory"][field]) for field in _AMOUNT_FIELDS]
        rows.append(row)
    terminal.show_table(["NAMESPACE", *_HEADERS] if with_namespace else _HEADERS, rows)
    cpu = _describe_saving(report["savedCores"], "cores")
    memory = _describe_saving(report["savedMemoryBytes"] / _GIB, "GiB of memory")
    terminal.show("")
    terminal.show(f"At the recommended sizes, these pods would request {cpu} and {memory}.")


def _format_cores(cores: float | None) -> str:
    return "-" if cores is None else f"{round(cores * 1000)}m"


def _format_bytes(size: float | None) -> str:
    return "-" if size is None else f"{round(size / _MIB)}Mi"


def _describe_saving(amount: float, unit: str) -> str:
    return f"{abs(amount):.2f} {unit} {'less' if amount >= 0 else 'more'}"
