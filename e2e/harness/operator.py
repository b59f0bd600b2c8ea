"""The controller groups, as the chart runs them."""

import socket
from base64 import b64decode
from contextlib import ExitStack, contextmanager

import pytest
from yarl import URL

from e2e.faultproxy import FaultProxy
from e2e.harness.chart import Release, default_values
from e2e.harness.processes import Process
from servicescale.runtime.resources import LEASES, Resource
from servicescale.sandbox.credentials import write_secret

GROUPS = ("scale", "deployment", "failover")
_SECRETS = Resource("v1", "Secret", "secrets")


def is_on_loopback(cluster):
    return URL(cluster.api.credentials.server).host in ("127.0.0.1", "localhost", "::1")


def is_sandbox(cluster):
    """Only a sandbox's API server gives loopback as the address for its clients."""
    addresses = cluster.read("/api")["serverAddressByClientCIDRs"]
    return all(each["serverAddress"].startswith("127.0.0.1:") for each in addresses)


class Operator:
    """Installs the chart with no pods, and runs each group as a local process behind its own fault proxy.

    A process has the arguments and the account of its Deployment, so a permission that the chart lacks fails a test.
    """

    lease_namespace = Release.namespace

    def __init__(self, cluster, directory):
        self._cluster, self._directory = cluster, directory
        self._stack = ExitStack()
        self._groups, self._extras = {}, []

    def __enter__(self):
        # Bound and not listening: the webhook's port is ours for the whole run, and refuses while nothing serves.
        reserved = self._stack.enter_context(socket.socket())
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        reserved.bind(("127.0.0.1", 0))
        self._webhook_address = f"127.0.0.1:{reserved.getsockname()[1]}"
        values = {
            "controllers": {group: {"enabled": True} for group in default_values()["controllers"]},
            # The cluster has them straight from the models, which may be ahead of the generated files.
            "crds": {"install": False},
            "defaults": {"replicas": 0},
            "sandboxProvider": True,
            "clusterAPI": {"enabled": True},
            "intentPermissions": {"enabled": True},
            "podSizing": {"enabled": False},
            "webhook": {"url": f"https://{self._webhook_address}"},
        }
        self.release = Release(self._cluster, self._directory, values)
        self.release.install()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def __getitem__(self, group):
        """Return the group's shared process. One that is not in GROUPS must be started, and stops with the test."""
        if group not in self._groups:
            self._groups[group] = self._process(group, self._stack)
        return self._groups[group]

    def another(self, group):
        """Return a further process of a group, not yet started. It is stopped when the test ends."""
        self._extras.append(stack := ExitStack())
        self._stack.callback(stack.close)
        return self._process(group, stack)

    @contextmanager
    def lasting(self, group):
        """Yield a process of a group, not yet started, that `reset` leaves alone so that tests can share it."""
        with ExitStack() as stack:
            yield self._process(group, stack)

    @contextmanager
    def configured(self, values):
        """Upgrade the release to these values for a while. Only processes made meanwhile get the new arguments."""
        self.release.install(values)
        try:
            yield
        finally:
            self.release.install()

    @contextmanager
    def webhook(self, values):
        """Turn a webhook on with these values, and yield the admission server once it is ready."""
        if not is_sandbox(self._cluster):
            pytest.skip("needs an API server that can reach this machine's loopback")
        with self.configured(values), ExitStack() as stack:
            process = self._process("webhook", stack)
            for name, data in self._cluster.get(_SECRETS, self.release.key("webhook"))["data"].items():
                write_secret(process.log.parent / name, b64decode(data).decode())
            process.arguments += ["--address", self._webhook_address, "--cert-dir", str(process.log.parent)]
            yield process.start().wait_ready()

    def lease(self, group):
        return self.release.key(group)

    def logs(self):
        """The log of every process so far."""
        return sorted(self._directory.glob("*/log"))

    def crash(self, group, *arguments, **options):
        """kill -9 the group's process and start another, without the wait for the dead one's lease to run out."""
        self[group].kill()
        self._free_lease(group)
        return self[group].start(*arguments, **options)

    def ensure(self):
        """Have the default groups leading, with their default arguments."""
        stopped = [group for group in GROUPS if not self[group].is_running]
        for group in stopped:
            self._free_lease(group)
            self[group].start()
        for group in stopped:
            self[group].wait_leading()

    def reset(self):
        """Undo whatever a test has done to the processes and their proxies."""
        while self._extras:
            self._extras.pop().close()
        for group, process in self._groups.items():
            if process.proxy:
                process.proxy.heal()
            if process.is_customised or group not in GROUPS:
                process.stop()

    def _free_lease(self, group):
        if self._cluster.find(LEASES, self.lease(group)):
            self._cluster.merge_patch(LEASES, self.lease(group), {"spec": {"holderIdentity": ""}})

    def _process(self, component, stack):
        directory = self._directory / f"{component}-{len(list(self._directory.iterdir()))}"
        directory.mkdir()
        arguments, environment, kubeconfig = self.release.launch(component)
        proxy = stack.enter_context(FaultProxy(kubeconfig, directory)) if is_on_loopback(self._cluster) else None
        process = Process(arguments, proxy.kubeconfig if proxy else kubeconfig, directory / "log", proxy, environment)
        stack.callback(process.stop)
        return process


class OperatorPods:
    """In place of `Operator` where containers run: the chart's own pods do the work, out of a test's reach."""

    lease_namespace = Release.namespace

    def __init__(self, cluster, directory, image):
        repository, tag = image.split(":")
        values = {"image": {"repository": repository, "tag": tag}, "intentPermissions": {"enabled": True}}
        self.release = Release(cluster, directory, values)
        self.release.install({}, "--wait")

    def __getitem__(self, _):
        pytest.skip("needs the controllers as local processes")

    another = crash = __getitem__

    @contextmanager
    def configured(self, values):
        self.release.install(values, "--wait")
        try:
            yield
        finally:
            self.release.install({}, "--wait")

    webhook = configured

    def lease(self, group):
        return self.release.key(group)

    def logs(self):
        return []

    def ensure(self):
        """The kubelet sees to that."""

    reset = ensure
