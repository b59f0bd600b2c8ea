"""The demo checks its own counts. These check that it does, and that it leaves nothing behind."""

import os
import signal
import subprocess
import sys
import urllib.request

import psutil
import pytest

pytestmark = pytest.mark.processes


@pytest.mark.parametrize("is_interrupted", [False, True], ids=["to the end", "Ctrl-C"])
def test_the_demo_leaves_no_process_and_no_file(tmp_path, is_interrupted):
    environment = os.environ | {"TMPDIR": str(tmp_path), "KUBECONFIG": str(tmp_path / "absent")}
    command = [sys.executable, "-m", "servicescale", "demo"]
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
