"""The set-up of the kind lane: its images, its cluster and its time limit."""

import os
import signal
import subprocess
from contextlib import contextmanager

import pytest
import pytest_kind.cluster

from e2e.harness import manifests
from e2e.harness.chart import ROOT

IMAGE = "servicescale:e2e"
# pytest-kind's default is too old for the chart. This one runs Kubernetes 1.34.
KIND_VERSION = "v0.30.0"
# As process 1, sleep would ignore SIGTERM for the whole grace period.
_IDLE = 'FROM busybox:1.37\nUSER 65532\nSTOPSIGNAL SIGKILL\nENTRYPOINT ["sleep", "2147483647"]\n'


def set_up_cluster(request):
    """Return pytest-kind's cluster, with the images loaded. A build that fails does so before any cluster exists."""
    pytest_kind.cluster.KIND_VERSION = os.environ.get("KIND_VERSION", KIND_VERSION)
    with _limit_time(request.config.getoption("kind_setup_seconds")):
        subprocess.run(["docker", "build", "--tag", IMAGE, ROOT], check=True)
        subprocess.run(["docker", "build", "--tag", manifests.IMAGE, "-"], input=_IDLE, text=True, check=True)
        kind_cluster = request.getfixturevalue("kind_cluster")
        for image in (IMAGE, manifests.IMAGE):
            kind_cluster.load_docker_image(image)
    return kind_cluster


@contextmanager
def _limit_time(seconds):
    """pytest-kind's commands take no timeout. `subprocess.run` kills its child when the alarm interrupts it."""

    def fail(*_):
        pytest.fail(f"the set-up of kind took more than {seconds} s; see --kind-setup-seconds", pytrace=False)

    previous_handler = signal.signal(signal.SIGALRM, fail)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous_handler)
