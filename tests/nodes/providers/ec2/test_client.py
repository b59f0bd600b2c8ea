"""The permissions and the extra that calls to AWS need."""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from servicescale.nodes.providers import ec2
from servicescale.nodes.providers.ec2 import ownership
from servicescale.nodes.providers.ec2.client import AwsSession


def test_the_documented_policy_allows_exactly_what_is_called():
    sources = "".join(path.read_text() for path in Path(ec2.__file__).parent.glob("*.py"))
    calls = re.findall(r"client\.(?:call|paginate|list_all)\(\s*(\S+?)[,)]", sources)
    assert all(re.fullmatch(r'"\w+:\w+"', each) for each in calls), "an action is not spelt out"
    # CreateFleet needs these of its caller.
    implied = {"ec2:RunInstances", "ec2:CreateTags", "iam:PassRole"}
    manual = (Path(__file__).parents[4] / "docs" / "ec2.md").read_text()
    statements = json.loads(re.search("```json\n(.*?)```", manual, re.DOTALL)[1])["Statement"]
    assert {action for each in statements for action in each["Action"]} == {each[1:-1] for each in calls} | implied
    for each in statements:
        if {"ec2:TerminateInstances", "ec2:DeleteLaunchTemplate"} & set(each["Action"]):
            assert f"aws:ResourceTag/{ownership.CLUSTER}" in each["Condition"]["StringEquals"]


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
        b"error: EC2 needs the aws extra: pip install 'servicescale[aws]'\n",
    )
