"""The controllers, as real processes."""

import json
import os
import re
import signal
import subprocess
import sys
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from e2e.harness.waiting import TIMEOUT, eventually

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Process:
    """One `servicescale` process that serves probes on a free loopback port. `proxy` is its own FaultProxy, if any."""

    def __init__(self, arguments, kubeconfig, log, proxy=None, environment=None):
        self.arguments, self.kubeconfig, self.log, self.proxy = list(arguments), kubeconfig, log, proxy
        self.environment = environment or {}
        self.is_customised = False
        self._process, self._offset = None, 0

    def start(self, *extra, env=None, program=("-m", "servicescale")):
        """Start it, with `extra` arguments overriding its own. Follow with `wait_ready` or `wait_leading`."""
        assert not self.is_running
        self.is_customised = bool(extra or env)
        ours = ["--kubeconfig", self.kubeconfig, "--listen", "127.0.0.1:0", "--log-format", "json"]
        # Whatever collector the developer's shell names is not for tests.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
        environment |= self.environment | (env or {})
        with self.log.open("ab") as log:
            self._offset = log.tell()
            command = [sys.executable, *program, *self.arguments, *ours, *extra]
            self._process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        return self

    def restart(self, *extra, env=None):
        self.stop()
        return self.start(*extra, env=env).wait_leading()

    @property
    def pid(self):
        return self._process.pid

    @property
    def is_running(self):
        return self._process is not None and self._process.poll() is None

    def send(self, number):
        self._process.send_signal(number)

    def stop(self):
        """Stop it cleanly, and return its exit code."""
        if self.is_running:
            self.send(signal.SIGCONT)
            self.send(signal.SIGTERM)
            try:
                self._process.wait(TIMEOUT)
            finally:
                self._process.kill()
        return self._process and self._process.wait()

    def kill(self):
        self._process.kill()
        self._process.wait()

    def output(self):
        """What it has printed since it was last started."""
        return self.log.read_bytes()[self._offset :].decode()

    def records(self):
        return [json.loads(line) for line in self.output().splitlines(keepends=True) if line[0] + line[-1] == "{\n"]

    def get(self, path):
        """Return the status and body of one of its endpoints."""
        port = eventually(lambda: self._alive() and re.search(r"metrics on port (\d+)", self.output()))[1]
        try:
            with _DIRECT.open(f"http://127.0.0.1:{port}{path}", timeout=TIMEOUT) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metric(self, name, **labels):
        """Return the sum of the samples with these labels."""
        samples = (
            each for family in text_string_to_metric_families(self.get("/metrics")[1]) for each in family.samples
        )
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())

    def wait_ready(self):
        eventually(lambda: self._alive() and self.get("/readyz")[0] == 200)
        return self

    def wait_leading(self):
        eventually(lambda: self._alive() and self.metric("servicescale_leader"))
        return self

    def _alive(self):
        if not self.is_running:
            raise RuntimeError(f"servicescale {' '.join(self.arguments)} has exited:\n{self.output()[-3000:]}")
        return True
