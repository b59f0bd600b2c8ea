"""The SDK's settings, and the extra that calls to AWS need."""

import asyncio
import subprocess
import sys

import pytest

from servicescale.nodes.providers.ec2.client import AwsSession


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variable", "profile", "expected"),
    [(None, "", "standard"), ("adaptive", "", "adaptive"), (None, "retry_mode = legacy", "legacy")],
)
def test_the_users_retry_mode_is_obeyed(monkeypatch, tmp_path, variable, profile, expected):
    (tmp_path / "config").write_text(f"[default]\n{profile}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    if variable:
        monkeypatch.setenv("AWS_RETRY_MODE", variable)

    async def read_mode():
        session = AwsSession()
        await session.open_region("us-east-1")
        client = await session._open_client("sqs", "us-east-1")
        await session.close()
        return client.meta.config.retries["mode"]

    assert asyncio.run(read_mode()) == expected


@pytest.mark.slow
def test_without_the_extra_the_controllers_load_and_ec2_says_what_to_install():
    script = (
        "import sys; sys.modules.update(aiobotocore=None, botocore=None); import servicescale.nodes.controllers; "
        "from servicescale.cli.main import main; main()"
    )
    result = subprocess.run([sys.executable, "-c", script, "catalog", "--region", "us-east-1"], capture_output=True)
    assert (result.returncode, result.stderr) == (
        1,
        b"error: EC2 needs the aws extra; in a clone of the repository, run: uv tool install '.[aws]'\n",
    )
