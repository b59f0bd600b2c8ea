"""The CloudFormation template's policy, and the check of a class's permissions."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from botocore.validate import validate_parameters

from servicescale.nodes.providers import ec2 as ec2_package
from servicescale.nodes.providers.ec2 import ownership

TEMPLATE = Path(__file__).parents[4] / "deploy" / "cloudformation.yaml"
WRITES = ["CreateFleet", "CreateLaunchTemplate", "DeleteLaunchTemplate", "RunInstances", "TerminateInstances"]


def test_the_policy_allows_exactly_what_is_called():
    sources = "".join(path.read_text() for path in Path(ec2_package.__file__).parent.glob("*.py"))
    calls = re.findall(r"client\.(?:call|paginate|list_all)\(\s*(\S+?)[,)]", sources)
    assert all(re.fullmatch(r'"\w+:\w+"', call) for call in calls), "an action is not spelt out"
    # A launch needs these of its caller.
    implied = {"ec2:CreateTags", "iam:PassRole"}
    # The base loader reads CloudFormation's tags, such as !Ref, as plain values.
    resources = yaml.load(TEMPLATE.read_text(), yaml.BaseLoader)["Resources"]
    statements = resources["ControllerPolicy"]["Properties"]["PolicyDocument"]["Statement"]
    allowed = {action for statement in statements for action in statement["Action"]}
    assert allowed == {call.strip('"') for call in calls} | implied
    for statement in statements:
        if {"ec2:TerminateInstances", "ec2:DeleteLaunchTemplate"} & set(statement["Action"]):
            assert statement["Condition"]["StringEquals"][f"aws:ResourceTag/{ownership.CLUSTER}"] == "ClusterName"


@pytest.mark.slow
def test_cfn_lint_finds_nothing():
    command = [Path(sys.executable).with_name("cfn-lint"), "--include-checks", "I", "--template", TEMPLATE]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")


@pytest.mark.slow
def test_a_new_class_names_the_action_that_aws_denies_until_it_is_allowed(env, ec2):
    ec2.aws.errors = {"ec2:RunInstances": "UnauthorizedOperation"}
    ec2.aws.error_message = "You are not authorized to perform this operation. "
    ec2.aws.error_message += "User: a is not authorized to perform: iam:PassRole on resource: b"
    ec2.put_class()
    condition = ec2.get_class_condition("ValidationSucceeded")
    assert (condition["status"], condition["reason"]) == ("False", "PermissionMissing")
    assert condition["message"].startswith("the controller's role is denied iam:PassRole; not checked: ec2:CreateFleet")
    assert ec2.get_class_condition("Ready")["status"] == "True"
    assert not ec2.aws.templates and not ec2.aws.instances
    ec2.aws.errors = {"ec2:RunInstances": "RequestLimitExceeded"}
    env.advance(65)
    condition = ec2.get_class_condition("ValidationSucceeded")
    assert condition["status"] == "True" and "ec2:RunInstances (RequestLimitExceeded)" in condition["message"]
    dry_run_count = len(ec2.aws.dry_runs)
    env.advance(65)
    assert len(ec2.aws.dry_runs) == dry_run_count


def test_every_write_is_tried_once_the_class_has_an_instance(ec2, model):
    ec2.add_pool(replicas=1)
    ec2.wait_claims(1, "Launched")
    actions = [f"ec2:{operation}" for operation in WRITES]
    ec2.aws.errors = dict.fromkeys(actions, "UnauthorizedOperation")
    ec2.put_class(tags={"edited": "yes"})
    message = ec2.get_class_condition("ValidationSucceeded")["message"]
    assert message == f"the controller's role is denied {', '.join(actions)}"
    assert {call.action for call in ec2.aws.dry_runs} == set(actions)
    for call in ec2.aws.dry_runs:
        validate_parameters(call.parameters, model.operation_model(call.action.removeprefix("ec2:")).input_shape)
