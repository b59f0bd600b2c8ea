"""The arguments and flags that the `servicescale failover` subcommands share."""

from typing import Annotated

import typer

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The Failover.")]
WaitOption = Annotated[bool, typer.Option(help="Show the progress until it is done.")]
# A Failover has no namespace and only `start` asks, but an alias or a script may give these flags to every command.
HiddenNamespaceOption = Annotated[str | None, typer.Option("--namespace", "-n", hidden=True)]
HiddenYesOption = Annotated[bool, typer.Option("--yes", "-y", hidden=True)]
ReasonOption = Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the status and the run's report.")]
