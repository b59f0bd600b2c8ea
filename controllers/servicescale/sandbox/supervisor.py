"""The process that owns a sandbox: it starts the programs, hosts the kubelet, and stops everything when it exits."""

import asyncio
import json
import logging
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

import uvloop

from servicescale.api.errors import UserError
from servicescale.sandbox import control_plane, egress, processes
from servicescale.sandbox.directory import SUPERVISOR, SandboxDirectory, SupervisorState
from servicescale.sandbox.options import Options

log = logging.getLogger(__name__)

_START_TIMEOUT_SECONDS = 180
_POLL_SECONDS = 0.2
_READYZ_POLL_SECONDS = 0.05
_MAX_PORT_ATTEMPTS = 5
# A program in a crash loop will not recover, and would fill the disk with its log.
_MAX_RESTARTS_PER_WINDOW = 30
_RESTART_WINDOW_SECONDS = 60


class Supervisor:
    def __init__(
        self, directory: SandboxDirectory, options: Options, *, lock_descriptor: int, owner_pid: int, detach: bool
    ) -> None:
        """`owner_pid` is the process that started the sandbox. With `detach`, a ready sandbox outlives its owner."""
        self._directory = directory
        self._options = options
        self._lock_descriptor = lock_descriptor
        self._owner_pid = owner_pid
        self._detach = detach
        identity = os.environ[processes.IDENTITY_VARIABLE]
        self._state = SupervisorState(identity, pids={SUPERVISOR: os.getpid()})
        self._children = processes.ChildProcesses(directory, self._state, lock_descriptor)
        # Named in the error if the start times out.
        self._waiting_for = "the API server"

    async def run(self) -> None:
        """Return on SIGTERM, once the owner or the directory is gone, or when a program cannot be kept running."""
        stop_requested = asyncio.Event()
        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(signal_number, stop_requested.set)
        self._directory.write_state(self._state)

        # Not `runtime.tasks.race`, which waits for cancelled tasks to close their connections: the children must be
        # killed at once.
        coroutines = (stop_requested.wait(), self._wait_until_abandoned(), self._run_cluster())
        tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        except Exception as error:
            log.exception("the sandbox failed")
            self._state.error = _describe_error(error)
        finally:
            for task in tasks:
                task.cancel()
            self._shut_down()

    def _shut_down(self) -> None:
        self._children.kill_all()
        self._state.ready = False
        if self._has_directory():
            self._directory.discard_cluster()
            self._directory.write_state(self._state)

    async def _wait_until_abandoned(self) -> None:
        """Return once the directory or the owner is gone. Raise if the start times out first."""
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while self._has_directory() and not self._is_orphaned():
            if not self._state.ready and time.monotonic() > deadline:
                logs = self._directory.logs
                raise UserError(f"waited {_START_TIMEOUT_SECONDS} s for {self._waiting_for}; see {logs}")
            await asyncio.sleep(_POLL_SECONDS)

    def _is_orphaned(self) -> bool:
        if self._detach and self._state.ready:
            return False
        return os.getppid() != self._owner_pid

    def _has_directory(self) -> bool:
        """Return False once the directory is deleted, even if another sandbox has been created at the same path."""
        try:
            return os.path.samestat(os.fstat(self._lock_descriptor), self._directory.lock_file.stat())
        except OSError:
            return False

    async def _run_cluster(self) -> None:
        credentials = control_plane.ControlPlaneCredentials.create(self._directory)
        control_plane.write_egress_config(self._directory)
        os.chdir(self._directory.private)
        # The Kubernetes client copies certificates to temporary files, and `os._exit` skips the client's clean-up.
        tempfile.tempdir = str(self._directory.private)
        egress_proxy = await asyncio.start_unix_server(egress.handle_connection, control_plane.EGRESS_SOCKET)
        self._children.start("etcd", control_plane.build_etcd_flags())
        self._start_apiserver()

        # These modules take a second to import, so import them while the API server starts.
        from servicescale.runtime.client import connect
        from servicescale.sandbox import bootstrap
        from servicescale.sandbox.kubelet import SimulatedKubelet

        await self._wait_for_apiserver()
        credentials.write_kubeconfigs(self._state.server, self._options.name)
        async with (
            egress_proxy,
            connect(self._directory.kubeconfig, manager="sandbox") as api,
            asyncio.TaskGroup() as background_tasks,
        ):
            background_tasks.create_task(self._restart_exited_programs())
            if self._options.kubelet:
                background_tasks.create_task(SimulatedKubelet(api).run())
            if self._options.scheduler:
                self._children.start("kube-scheduler", control_plane.build_scheduler_flags())

            self._waiting_for = "the CRDs and the metrics API"
            await bootstrap.install(api, credentials, self._options)
            # Started after the CRDs: the garbage collector and the HPA controller discover new kinds only every 30 s.
            if self._options.controller_manager:
                self._children.start("kube-controller-manager", control_plane.build_controller_manager_flags())

            self._waiting_for = "the nodes and the controller manager"
            await bootstrap.wait_until_usable(api, self._options)
            self._state.ready = True
            self._directory.write_state(self._state)

    def _start_apiserver(self) -> None:
        port = processes.find_free_port()
        self._state.server = f"https://127.0.0.1:{port}"
        self._children.start("kube-apiserver", control_plane.build_apiserver_flags(port, self._options))

    async def _wait_for_apiserver(self) -> None:
        port_attempts = 1
        while not await self._is_apiserver_ready():
            for name in self._children.find_exited():
                cause = self._directory.describe_exit(name)
                # Another process can take the port between our probe and the API server's bind. Only the log says so.
                is_port_taken = "address already in use" in cause
                if not is_port_taken or port_attempts == _MAX_PORT_ATTEMPTS:
                    raise UserError(f"{name} stopped: {cause}")
                port_attempts += 1
                self._start_apiserver()
            await asyncio.sleep(_READYZ_POLL_SECONDS)

    async def _is_apiserver_ready(self) -> bool:
        return await asyncio.to_thread(control_plane.is_apiserver_ready, self._state.server, self._directory.ca_file)

    async def _restart_exited_programs(self) -> None:
        restart_times: list[float] = []
        while True:
            for name in self._children.find_exited():
                now = time.monotonic()
                window_start = now - _RESTART_WINDOW_SECONDS
                restart_times = [restart_time for restart_time in restart_times if restart_time > window_start]
                restart_times.append(now)
                if not self._state.ready or len(restart_times) > _MAX_RESTARTS_PER_WINDOW:
                    raise UserError(f"{name} stopped: {self._directory.describe_exit(name)}")
                log.warning("%s stopped; starting it again", name)
                self._children.restart(name)
            await asyncio.sleep(_POLL_SECONDS)


def _describe_error(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return _describe_error(error.exceptions[0])
    return str(error) or repr(error)


def main() -> None:
    """Run with the JSON argument that `lifecycle` passes."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s %(message)s")
    arguments = json.loads(sys.argv[1])
    supervisor = Supervisor(
        SandboxDirectory(Path(arguments["path"])),
        Options(**arguments["options"]),
        lock_descriptor=arguments["lock_descriptor"],
        owner_pid=arguments["owner_pid"],
        detach=arguments["detach"],
    )
    uvloop.new_event_loop().run_until_complete(supervisor.run())
    # The servers are dead, so there is no connection to close gracefully.
    os._exit(0)


if __name__ == "__main__":
    main()
