"""Runs the commands of a page of the manual, and compares what they print with what the page quotes."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from e2e.harness.chart import ROOT
from servicescale.sandbox import lifecycle, programs

# A block of commands, and the block right after it that quotes their output, if there is one.
_STEP = re.compile(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
_END_OF_STEP = "=== end of step ==="


class Step(NamedTuple):
    commands: str
    quoted: str


def read_steps(page):
    return [Step(*match) for match in _STEP.findall((ROOT / page).read_text())]


def find_missing_lines(quoted, output):
    """Return the quoted lines that were not printed. A page may leave out the last columns, where times vary."""
    printed = [line.split() for line in output.splitlines()]
    missing = []
    for line in quoted.splitlines():
        words = line.split()
        if not any(candidate[: len(words)] == words for candidate in printed):
            missing.append(line)
    return missing


def run_steps(steps, home, sandbox_name):
    """Run the steps in one shell. They start their sandbox in `~/<sandbox_name>`, and log to `~/<sandbox_name>.log`."""
    script = "".join(f"{step.commands}echo '{_END_OF_STEP}'\n" for step in steps)
    try:
        outputs = _run_script(script, home).split(_END_OF_STEP)[:-1]
    finally:
        lifecycle.down(home / sandbox_name)
    for step, output in zip(steps, outputs, strict=True):
        assert find_missing_lines(step.quoted, output) == [], f"{step.commands}\n{output}"
    assert "Traceback" not in (home / f"{sandbox_name}.log").read_text()


def _run_script(script, home):
    environment = os.environ | {
        "HOME": str(home),
        "KUBECONFIG": str(home / "absent"),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "SERVICESCALE_SANDBOX_BIN": str(programs.ensure_control_plane()),
    }
    command = ["bash", "-e", "-o", "pipefail", "-c", script]
    # With a pipe, reading would wait for the controllers that a failed script leaves running.
    with (home / "stdout").open("w") as stdout:
        shell = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=stdout, start_new_session=True)
    try:
        shell.wait()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    output = (home / "stdout").read_text()
    assert shell.returncode == 0, output
    return output
