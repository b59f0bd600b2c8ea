"""The addresses of the pages, and the commands that a page offers to copy."""

import os
import shlex
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlencode


class ShellCommand(NamedTuple):
    words: str
    # The flags that name the cluster, which a page shows more faintly.
    target: str


@dataclass(frozen=True, slots=True)
class Links:
    # The path under which all pages are served, with a slash at each end.
    prefix: str
    # From `--kubeconfig` or $KUBECONFIG, made absolute. It may list several files.
    kubeconfig: str | None

    def build_url(self, path: str, /, **parameters: object) -> str:
        """Names go in the query, since a context's name may hold any character."""
        given = {name: value for name, value in parameters.items() if value not in (None, "")}
        query = f"?{urlencode(given, safe='/', errors='replace')}" if given else ""
        return f"{self.prefix}{path}{query}"

    def build_command(self, context: str, *arguments: object) -> ShellCommand:
        return self.add_target(context, shlex.join(["servicescale", *map(str, arguments)]))

    def add_target(self, context: str, command: str) -> ShellCommand:
        """A command always names its context, since the terminal's current context may be another cluster."""
        target = ["--context", context]
        if self.kubeconfig and os.pathsep in self.kubeconfig and command.startswith("kubectl "):
            # The flag of kubectl takes only one file.
            command = f"KUBECONFIG={shlex.quote(self.kubeconfig)} {command}"
        elif self.kubeconfig:
            target += ["--kubeconfig", self.kubeconfig]
        return ShellCommand(command, shlex.join(target))
