import os
import secrets
from pathlib import Path

import pytest

pytest.register_assert_rewrite("e2e.harness")
# The tests start hundreds of Python processes, and without bytecode each takes three times as long.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

from e2e.harness import kind, nodes  # noqa: E402
from e2e.harness.access import missing_permissions  # noqa: E402
from e2e.harness.cluster import ClusterClient  # noqa: E402
from e2e.harness.namespace import Namespace  # noqa: E402
from e2e.harness.operator import Operator, OperatorPods, is_on_loopback, is_sandbox  # noqa: E402
from servicescale.sandbox import programs  # noqa: E402
from servicescale.sandbox.lifecycle import running  # noqa: E402
from servicescale.sandbox.options import Options  # noqa: E402

_SKIP_REASONS = {
    "kind": "needs the real kubelet and network of --backend kind; has never been run",
    "kubelet": "needs the simulated kubelet",
    "no_backend": "uses no cluster, or one of its own",
    "processes": "needs the controllers as local processes, behind a fault proxy",
    "sandbox": "needs the sandbox's own files and processes",
}


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        choices=("sandbox", "kind", "existing"),
        default="sandbox",
        help="The cluster of the end-to-end tests. `existing` needs --kubeconfig, and a cluster that you can spare.",
    )
    parser.addoption(
        "--kind-setup-seconds",
        type=int,
        default=1200,
        help="The time limit for building the images and creating the kind cluster.",
    )


def pytest_configure(config):
    # KUBECONFIG is never consulted: it may well point at production. The option is pytest-kind's.
    backend, named = _backend(config), config.getoption("kubeconfig")
    if backend == "existing" and not (named and Path(named).is_file()):
        raise pytest.UsageError("--backend existing needs --kubeconfig FILE, naming a file that exists")
    if backend != "existing" and named:
        raise pytest.UsageError("--kubeconfig needs --backend existing")
    if backend != "sandbox" and (config.getoption("numprocesses") or 0) > 1:
        raise pytest.UsageError(f"--backend {backend} has one cluster, which several workers cannot share; drop -n")


def pytest_collection_modifyitems(config, items):
    """Skip what the backend lacks. A fixture would be too late: those of the module and the session run before it."""
    lacking = _find_lacking_features(config)
    for item in items:
        for feature in lacking & _find_needed_features(item):
            item.add_marker(pytest.mark.skip(reason=_SKIP_REASONS[feature]))
        if _backend(config) == "kind" and not item.get_closest_marker("timeout"):
            # The first test's fixtures build the images and the cluster, which has a limit of its own.
            item.add_marker(pytest.mark.timeout(func_only=True))


def _find_lacking_features(config):
    if _backend(config) == "sandbox":
        return {"kind"}
    if _backend(config) == "kind":
        return set(_SKIP_REASONS) - {"kind"}
    lacking = {"kind", "sandbox"}
    with ClusterClient(Path(config.getoption("kubeconfig")).absolute(), bin_dir=None, scratch=None) as cluster:
        if not is_sandbox(cluster):
            lacking.add("kubelet")
        if not is_on_loopback(cluster):
            lacking.add("processes")
    return lacking


def _find_needed_features(item):
    needed = {marker.name for marker in item.iter_markers()}
    if "cluster" not in item.fixturenames:
        needed.add("no_backend")
    if "sandbox" in item.fixturenames:
        needed.add("sandbox")
    if "node_process" in item.fixturenames:
        needed.add("processes")
    return needed


def _backend(config):
    return config.getoption("backend", "sandbox")


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory):
    """One cluster for the whole run, or for each xdist worker."""
    with running(tmp_path_factory.mktemp("sandbox"), Options(nodes=6, node_cpu=64)) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def cluster(request, tmp_path_factory):
    match _backend(request.config):
        case "sandbox":
            kubeconfig = request.getfixturevalue("sandbox").kubeconfig
        case "kind":
            kubeconfig = kind.set_up_cluster(request).kubeconfig_path
        case _:
            kubeconfig = Path(request.config.getoption("kubeconfig"))
    with ClusterClient(
        kubeconfig.absolute(), programs.ensure_control_plane(), tmp_path_factory.mktemp("cluster")
    ) as cluster:
        if _backend(request.config) != "sandbox":
            # A sandbox comes with them. Unforced, so that those of a real installation are never changed.
            crds = cluster.cli("crds").stdout
            cluster.kubectl("apply", "--server-side", "-f", "-", stdin=crds)
            cluster.kubectl("wait", "--for=condition=Established", "-f", "-", stdin=crds)
        yield cluster


@pytest.fixture(scope="session")
def shared_operator(request, cluster, tmp_path_factory):
    directory = tmp_path_factory.mktemp("operator")
    if _backend(request.config) == "kind":
        yield OperatorPods(cluster, directory, kind.IMAGE)
        return
    with Operator(cluster, directory) as operator:
        yield operator
    if _backend(request.config) == "existing":
        operator.release.uninstall("--no-hooks")


@pytest.fixture
def operator(shared_operator):
    """The controllers. A test may stop, restart and disturb them; an unexpected exception in one fails it."""
    shared_operator.ensure()
    offsets = {log: log.stat().st_size for log in shared_operator.logs()}
    yield shared_operator
    shared_operator.reset()
    written = (log.read_bytes()[offsets.get(log, 0) :].decode() for log in shared_operator.logs())
    _review_logs(shared_operator.release.cluster, [line for text in written for line in text.splitlines()])


def _review_logs(cluster, lines):
    # Shown only for a test that fails.
    print(*lines[-200:], sep="\n")
    assert not [line for line in lines if "Traceback" in line]
    # A controller may get by without one, and be slow or blind for it.
    assert not missing_permissions(cluster, lines), "the chart lacks a permission"


@pytest.fixture
def bare_ns(cluster):
    """A fresh namespace, for a test that needs no controller."""
    ns = Namespace(cluster, f"shop-{secrets.token_hex(3)}")
    yield ns
    ns.close()


@pytest.fixture
def ns(operator, bare_ns):
    """A fresh namespace, with the controllers running."""
    return bare_ns


@pytest.fixture(scope="module")
def node_process(shared_operator, tmp_path_factory):
    with nodes.node_controllers(shared_operator, tmp_path_factory.mktemp("nodes")) as process:
        yield process


@pytest.fixture
def node_env(shared_operator, node_process, bare_ns):
    """A fresh namespace, with the node controllers running. Add `operator` for the other groups."""
    offset = node_process.log.stat().st_size
    yield (node_env := nodes.NodeEnv(bare_ns, node_process))
    node_process.proxy.heal()
    if node_process.is_customised or not node_process.is_running:
        node_process.restart()
    try:
        node_env.close()
    finally:
        _review_logs(shared_operator.release.cluster, node_process.log.read_bytes()[offset:].decode().splitlines())
