"""The flags that several commands share."""

import re
from collections.abc import Collection
from typing import Annotated

import typer

from servicescale.api.errors import InputError
from servicescale.cli.support.terminal import OutputFormat
from servicescale.operations.durations import parse_duration_flag

KubeconfigOption = Annotated[
    str | None, typer.Option("--kubeconfig", metavar="FILE", help="By default $KUBECONFIG, then ~/.kube/config.")
]
ContextOption = Annotated[str | None, typer.Option("--context", metavar="NAME", help="The kubeconfig context.")]
ContextsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--context", metavar="NAME", help="The kubeconfig context. For several, repeat it or give a glob: 'prod-*'."
    ),
]
NamespaceOption = Annotated[
    str | None, typer.Option("--namespace", "-n", metavar="NAME", help="By default the context's namespace.")
]
AllNamespacesOption = Annotated[bool, typer.Option("--all-namespaces", "-A", help="In every namespace.")]
OutputOption = Annotated[OutputFormat | None, typer.Option("--output", "-o", help="Print JSON or YAML.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Have the server check the request, and change nothing.")]
TimeoutOption = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Stop waiting after this long, such as 5m. By default, never.")
]
FilesOption = Annotated[
    list[str] | None,
    typer.Option("--filename", "-f", metavar="FILE|DIR|-", help="The objects in these manifests. Can be repeated."),
]
ManifestsOption = Annotated[
    list[str],
    typer.Option("--filename", "-f", metavar="FILE|DIR|-", help="Manifests, in YAML or JSON. Can be repeated."),
]
ServiceArgument = Annotated[str, typer.Argument(metavar="NAME", help="The ServiceScale, or its workload as KIND/NAME.")]


def parse_timeout(text: str | None) -> float | None:
    """Return `--timeout` in seconds. A bare number is seconds too."""
    if text is None:
        return None
    if re.fullmatch("[0-9]+", text):
        text += "s"
    return parse_seconds("--timeout", text)


def parse_seconds(flag: str, text: str) -> float:
    return parse_duration_flag(flag, text).total_seconds()


def parse_choices(flag: str, text: str, choices: Collection[str]) -> list[str]:
    """Parse a list of names that is separated by commas."""
    names = [name.strip() for name in text.split(",")]
    for name in names:
        if name not in choices:
            raise InputError(f"{flag} has {name!r}; choose from {', '.join(choices)}")
    return names
