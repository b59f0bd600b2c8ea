"""`servicescale ui` as a real process, and a real Chromium to look at it."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from e2e.harness.waiting import TIMEOUT

NO_CHROMIUM = "needs Chromium: run hack/chromium, or name the program in SERVICESCALE_CHROMIUM"
# Chromium must ask nothing of the network.
_OFFLINE_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--no-proxy-server"]


def find_chromium():
    return os.environ.get("SERVICESCALE_CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=_OFFLINE_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def start_console(kubeconfigs, *arguments):
    """Yield the process, with its `url`. It must end cleanly, and never log its token or a traceback."""
    kubeconfig = os.pathsep.join(map(str, kubeconfigs))
    command = [sys.executable, "-m", "servicescale", "ui", "--no-open", "--kubeconfig", kubeconfig, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            process.url = process.stdout.readline().strip()
            assert process.url.startswith("http://127.0.0.1:"), process.stderr.read()
            yield process
            process.terminate()
            output, errors = process.communicate(timeout=TIMEOUT)
        finally:
            process.kill()
    assert (process.returncode, output) == (0, ""), errors
    assert "Traceback" not in errors, errors
    assert process.url.partition("token=")[2] not in errors
