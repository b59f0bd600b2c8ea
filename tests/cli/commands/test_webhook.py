import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [([], "must hold tls.crt"), (["--webhooks=guard"], "choose from"), (["--address=127.0.0.1:0"], "fixed port")],
)
def test_bad_arguments_are_named(offline_cli, arguments, complaint, tmp_path):
    result = offline_cli("webhook", "--cert-dir", tmp_path, *arguments, "--kubeconfig", tmp_path / "none")
    assert result.returncode == 2 and complaint in result.stderr


@pytest.mark.slow
def test_it_starts_as_a_user_without_a_home_directory(monkeypatch):
    """In a process of its own, because the Kubernetes client looks for the directory when it is first imported."""
    monkeypatch.delenv("HOME", raising=False)
    script = "import pwd; pwd.getpwuid = {}.__getitem__; from servicescale.cli.main import main; main()"
    command = [sys.executable, "-c", script, "webhook", "--cert-dir=none", "--webhooks=unknown"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2 and "unknown" in result.stderr and "--webhooks" in result.stderr, result.stderr
