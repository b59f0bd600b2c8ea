import botocore.session
import pytest

from tests.nodes.providers.ec2.fake_aws import Ec2NodeEnvironment


@pytest.fixture(scope="session")
def model():
    return botocore.session.get_session().get_service_model("ec2")


@pytest.fixture
def ec2(env):
    """The node controllers, running on an empty cluster and an AWS account in memory."""
    return Ec2NodeEnvironment(env).start()
