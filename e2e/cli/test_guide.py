"""The guide "From 2x to 1.3x": its commands run as they are written, and print what it quotes."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from e2e.harness.chart import ROOT
from servicescale.sandbox import lifecycle, programs

pytestmark = pytest.mark.processes

# A block of commands, and the block right after it that quotes their output, if there is one.
_STEP = re.compile(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
_END_OF_STEP = "=== end of step ==="


def run_script(script, home):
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
        lifecycle.down(home / "shop")
    output = (home / "stdout").read_text()
    assert shell.returncode == 0, output
    return output


def test_the_shop_goes_from_2x_to_1_3x_and_passes_its_drill(tmp_path):
    steps = _STEP.findall((ROOT / "docs" / "from-2x-to-1.3x.md").read_text())
    script = "".join(f"{commands}echo '{_END_OF_STEP}'\n" for commands, _ in steps)
    outputs = run_script(script, tmp_path).split(_END_OF_STEP)[:-1]

    # The guide leaves out the last columns, whose bars and times vary.
    for (commands, quoted), output in zip(steps, outputs, strict=True):
        printed = [line.split() for line in output.splitlines()]
        for words in map(str.split, quoted.splitlines()):
            assert words in [line[: len(words)] for line in printed], f"{commands}\n{output}"
    all_quoted = "".join(quoted for _, quoted in steps)
    assert all(claim in all_quoted for claim in ("2.00x", "1.33x", "Passed"))
    assert "Traceback" not in (tmp_path / "shop.log").read_text()
