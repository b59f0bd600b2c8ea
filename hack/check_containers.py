"""The second half of hack/check_image: runs the chart's containers from an unpacked image, against a sandbox.

Each container has its Deployment's arguments, environment, volumes and probes, the image's user, a read-only root, no
capabilities, and its ServiceAccount's token where a pod has it. Unlike a pod, it shares this machine's network, so its
ports are moved to free ones on loopback.
"""

import json
import signal
import socket
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from base64 import b64decode
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import yaml
from yarl import URL

from e2e.harness import manifests
from e2e.harness.access import missing_permissions
from e2e.harness.chart import SERVICE_ACCOUNTS, Release, default_values
from e2e.harness.cluster import ClusterClient
from e2e.harness.namespace import Namespace
from e2e.harness.waiting import TIMEOUT, eventually
from servicescale.api.keys import Json, Key
from servicescale.runtime.resources import DEPLOYMENTS, LEASES, SECRETS, SERVICE_SCALES
from servicescale.sandbox import programs
from servicescale.sandbox.lifecycle import running

MAX_PACKAGES_MB = 275
PACKAGES = "opt/servicescale"
ACCOUNT_MOUNT = "/run/secrets/kubernetes.io/serviceaccount"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class UnpackedImage:
    def __init__(self, rootfs: Path, inspection: Path) -> None:
        self.rootfs = rootfs
        self.config = json.loads(inspection.read_text())["OCIv1"]["config"]

    def measure_packages_mb(self) -> int:
        usage = subprocess.run(["du", "-sm", self.rootfs / PACKAGES], capture_output=True, text=True, check=True)
        return int(usage.stdout.split()[0])

    def build_command(self, arguments: list[str], environment: dict[str, str], mounts: dict[str, Path]) -> list[str]:
        """The entry point is process 1, as in a pod. There is no HOME, which not every runtime sets."""
        user, group = self.config["User"].split(":")
        assert int(user) != 0, "the kubelet would refuse the image under runAsNonRoot"
        command = ["bwrap", "--unshare-pid", "--as-pid-1", "--die-with-parent", "--clearenv", "--chdir", "/"]
        command += ["--ro-bind", str(self.rootfs), "/", "--dev", "/dev", "--proc", "/proc"]
        for target, source in mounts.items():
            (self.rootfs / target.lstrip("/")).mkdir(parents=True, exist_ok=True)
            command += ["--bind", str(source), target]
        image_environment = dict(entry.split("=", 1) for entry in self.config["Env"])
        for name, value in (image_environment | environment).items():
            command += ["--setenv", name, value]
        command += ["setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups", "--no-new-privs"]
        command += ["--inh-caps=-all", "--bounding-set=-all", "--pdeathsig=KILL"]
        return [*command, *self.config["Entrypoint"], *arguments]


class ChartContainer:
    def __init__(self, cluster: ClusterClient, deployment: Json, directory: Path) -> None:
        self._cluster = cluster
        self._pod = deployment["spec"]["template"]["spec"]
        (self._spec,) = self._pod["containers"]
        self.name = self._spec["name"]
        self._directory = directory / self.name
        self._directory.mkdir()
        self._log = self._directory / "log"
        self._probe_port = find_free_port()

    def start(self, image: UnpackedImage, webhook_address: str) -> None:
        moved = {"--listen=:8080": f"--listen=127.0.0.1:{self._probe_port}"}
        moved["--address=:9443"] = f"--address={webhook_address}"
        assert "--listen=:8080" in self._spec["args"]
        arguments = [moved.get(argument, argument) for argument in self._spec["args"]]
        server = URL(self._cluster.api.credentials.server)
        environment = {entry["name"]: entry["value"] for entry in self._spec["env"]}
        environment |= {"KUBERNETES_SERVICE_HOST": str(server.host), "KUBERNETES_SERVICE_PORT": str(server.port)}
        environment["AWS_EC2_METADATA_DISABLED"] = "true"
        command = image.build_command(arguments, environment, self._prepare_mounts())
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def wait_for_probes(self) -> None:
        startup = self._spec["startupProbe"]
        eventually(lambda: self._is_passing(startup), startup["periodSeconds"] * startup["failureThreshold"])
        eventually(lambda: self._is_passing(self._spec["readinessProbe"]))
        assert self._is_passing(self._spec["livenessProbe"])

    def stop(self) -> int:
        """Send SIGTERM to process 1, as the kubelet does, and return the exit code."""
        if self._process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(self._process.pid).children():
                    child.send_signal(signal.SIGTERM)
        try:
            return self._process.wait(self._pod["terminationGracePeriodSeconds"])
        finally:
            self._process.kill()

    def read_log(self) -> str:
        return self._log.read_text()

    def _is_passing(self, probe: Json) -> bool:
        if self._process.poll() is not None:
            raise RuntimeError(f"the container {self.name} has exited:\n{self.read_log()}")
        try:
            with _DIRECT.open(f"http://127.0.0.1:{self._probe_port}{probe['httpGet']['path']}", timeout=TIMEOUT):
                return True
        except urllib.error.URLError:
            return False

    def _prepare_mounts(self) -> dict[str, Path]:
        volumes = {volume["name"]: volume for volume in self._pod["volumes"]}
        mounts = {ACCOUNT_MOUNT: self._write_volume("account", self._read_account())}
        for mount in self._spec["volumeMounts"]:
            volume = volumes[mount["name"]]
            if "emptyDir" in volume:
                source = self._write_volume(mount["name"], {})
                source.chmod(0o777)
            else:
                secret = self._cluster.get(SECRETS, Key(Release.namespace, volume["secret"]["secretName"]))
                files = {name: b64decode(data) for name, data in secret["data"].items()}
                source = self._write_volume(mount["name"], files)
            mounts[mount["mountPath"]] = source
        return mounts

    def _read_account(self) -> dict[str, bytes]:
        account = Key(Release.namespace, self._pod["serviceAccountName"])
        token = self._cluster.create(SERVICE_ACCOUNTS, {"spec": {}}, account, "token")["status"]["token"]
        kubeconfig = yaml.safe_load(self._cluster.kubectl("config", "view", "--minify", "--flatten").stdout)
        authority = b64decode(kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"])
        return {"token": token.encode(), "ca.crt": authority, "namespace": Release.namespace.encode()}

    def _write_volume(self, name: str, files: dict[str, bytes]) -> Path:
        directory = self._directory / name
        directory.mkdir()
        directory.chmod(0o755)
        for file_name, content in files.items():
            (directory / file_name).write_bytes(content)
            (directory / file_name).chmod(0o644)
        return directory


def check_size(image: UnpackedImage) -> None:
    size = image.measure_packages_mb()
    print(f"The image's packages take {size} MB.", flush=True)
    assert size <= MAX_PACKAGES_MB, f"the limit is {MAX_PACKAGES_MB} MB"


def check_demo_is_refused(image: UnpackedImage) -> None:
    result = subprocess.run(image.build_command(["demo"], {}, {}), capture_output=True, text=True)
    assert result.returncode == 1 and "container image" in result.stderr, result.stderr
    assert "Traceback" not in result.stderr, result.stderr


def check_failover(ns: Namespace) -> None:
    ns.apply(manifests.service_deployment("pay", 2, tier=0))
    # This one is for the adoption group to find.
    ns.apply(manifests.deployment("batch", 3, labels={"servicescale.io/tier": "5"}))
    eventually(lambda: ns.get(SERVICE_SCALES, "batch"))
    ns.settle("pay", 2)
    ns.settle("batch", 3)
    failover = ns.failover()
    ns.engage(failover)
    ns.wait_replicas(pay=4, batch=0)
    guarded = ns.patch(DEPLOYMENTS, "batch", {"spec": {"replicas": 3}})
    assert guarded["spec"]["replicas"] == 0, "the replica guard did not answer"
    ns.fail_back(failover)
    ns.wait_replicas(pay=2, batch=3)


def check_containers(image: UnpackedImage, cluster: ClusterClient, directory: Path) -> None:
    webhook_address = f"127.0.0.1:{find_free_port()}"
    groups = list(default_values()["controllers"])
    values = {
        "controllers": {group: {"enabled": True} for group in groups},
        "defaults": {"replicas": 0},
        "intentPermissions": {"enabled": True},
        "replicaGuard": {"enabled": True},
        "webhook": {"url": f"https://{webhook_address}"},
    }
    release = Release(cluster, directory, values)
    release.install()
    deployments = cluster.list_all(DEPLOYMENTS, release.namespace)
    containers = [ChartContainer(cluster, deployment, directory) for deployment in deployments]
    assert {container.name for container in containers} >= {*groups, "webhook"}

    with ExitStack() as stack:
        for container in containers:
            container.start(image, webhook_address)
            stack.callback(container.stop)
            container.wait_for_probes()
            print(f"{container.name} is ready.", flush=True)
        for group in groups:
            key = release.key(group)
            eventually(lambda key=key: (cluster.find(LEASES, key) or {})["spec"]["holderIdentity"])
        check_failover(Namespace(cluster, "shop"))
        for container in containers:
            container.wait_for_probes()
            exit_code = container.stop()
            log = container.read_log()
            assert exit_code == 0 and "Traceback" not in log, f"{container.name} exited with {exit_code}:\n{log}"
            assert not missing_permissions(cluster, log.splitlines()), f"{container.name} lacks a permission:\n{log}"
    print(f"{len(containers)} containers went through a failover and back, and stopped cleanly.")


def main() -> None:
    image = UnpackedImage(Path(sys.argv[1]), Path(sys.argv[2]))
    check_size(image)
    check_demo_is_refused(image)
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        with (
            running(directory / "sandbox") as sandbox,
            ClusterClient(sandbox.kubeconfig, programs.ensure_control_plane(), directory) as cluster,
        ):
            check_containers(image, cluster, directory)


if __name__ == "__main__":
    main()
