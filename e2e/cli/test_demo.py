"""The demo checks its own counts. These check that it does, prints what the README quotes, and leaves nothing."""

import os
import re
import shlex
import signal
import subprocess
import sys
import urllib.request

import psutil
import pytest

from e2e.harness import manual
from e2e.harness.chart import ROOT

pytestmark = pytest.mark.processes


def read_readme_commands():
    """Return the two commands of the README, without their `uv run`: the tests are in that environment already."""
    (step,) = manual.read_steps("README.md")
    demo, tests = (shlex.split(line, comments=True) for line in step.commands.splitlines())
    assert demo[:2] == tests[:2] == ["uv", "run"]
    return demo[2:], tests[2:]


def test_the_readmes_command_for_the_tests_is_the_one_that_ci_runs():
    _, tests = read_readme_commands()
    assert shlex.join(["uv", "run", *tests]) in (ROOT / ".ci" / "run").read_text().splitlines()


@pytest.mark.parametrize("is_interrupted", [False, True], ids=["to the end", "Ctrl-C"])
def test_the_demo_leaves_no_process_and_no_file(tmp_path, is_interrupted):
    environment = os.environ | {"TMPDIR": str(tmp_path), "KUBECONFIG": str(tmp_path / "absent")}
    readme_command, _ = read_readme_commands()
    command = [sys.executable, "-m", *readme_command]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as demo:
        try:
            assert any(line.startswith("1.") for line in demo.stdout), demo.stderr.read()
            children = psutil.Process(demo.pid).children(recursive=True)
            if is_interrupted:
                demo.send_signal(signal.SIGINT)
            output, errors = demo.communicate()
        finally:
            demo.terminate()
    assert demo.returncode == (130 if is_interrupted else 0), errors
    assert ("Every count was right" in output) != is_interrupted
    if not is_interrupted:
        (table,) = re.findall(r"```text\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
        assert manual.find_missing_lines(table, output) == []
    assert "Traceback" not in errors, errors
    assert len(children) >= 5
    assert [child for child in children if child.is_running()] == []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.long
def test_with_the_console_the_demo_stays_up_until_ctrl_c(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path), "KUBECONFIG": str(tmp_path / "absent")}
    command = [sys.executable, "-m", "servicescale", "demo", "--ui", "--no-open"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as demo:
        try:
            url = demo.stdout.readline().strip()
            assert any(line.startswith("Every count was right") for line in demo.stdout), demo.stderr.read()
            children = psutil.Process(demo.pid).children(recursive=True)
            with opener.open(url) as response:
                page = response.read().decode()
            demo.send_signal(signal.SIGINT)
            _, errors = demo.communicate()
        finally:
            demo.terminate()
    assert [text for text in (">Live<", ">Standby<", "7 services") if text not in page] == []
    assert "holds no Lease" not in page
    assert demo.returncode == 0, errors
    assert "Traceback" not in errors, errors
    assert [child for child in children if child.is_running()] == []
    assert list(tmp_path.iterdir()) == []
