"""An administrator's direct, synchronous view of the API server."""

import asyncio
import inspect
import os
import subprocess
import sys
import threading
from contextlib import AsyncExitStack, contextmanager

from servicescale.runtime.client import connect
from servicescale.runtime.errors import ApiError


class ClusterClient:
    """Has each method of `Api`, made synchronous."""

    def __init__(self, kubeconfig, bin_dir, scratch):
        self.kubeconfig, self.bin_dir, self._scratch = kubeconfig, bin_dir, scratch

    def __enter__(self):
        self._loop, self._stack = asyncio.new_event_loop(), AsyncExitStack()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.api = self.run(self._stack.enter_async_context(connect(self.kubeconfig, manager="e2e")))
        return self

    def __exit__(self, *_):
        self.run(self._stack.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def __getattr__(self, name):
        method = getattr(self.__dict__["api"], name)
        assert inspect.iscoroutinefunction(method), name
        return lambda *arguments, **keywords: self.run(method(*arguments, **keywords))

    def run(self, coroutine):
        return self.start(coroutine).result()

    def start(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    @contextmanager
    def recording(self, resource, namespace="", name=None, gaps=None):
        """Yield a list that gets every version of the objects from now on, starting with the present ones.

        A deleted object's last version has the key `deleted`. A restart of the API server can leave a gap, which is an
        error unless there is a list `gaps` to get its first and last resourceVersion.
        """
        params = {"fieldSelector": f"metadata.name={name}"} if name else {}
        listed = self.read(resource.build_path(namespace), params)
        versions = list(listed["items"])

        async def follow(version):
            while True:
                try:
                    async for kind, raw in self.api.watch(resource, version, 300, namespace, params):
                        version = raw["metadata"]["resourceVersion"]
                        if kind != "BOOKMARK":
                            versions.append(raw | {"deleted": True} if kind == "DELETED" else raw)
                except ApiError as error:
                    if error.status == 410 and gaps is not None:
                        fresh = await self.api.read(resource.build_path(namespace), params)
                        gaps.append((int(version), int(fresh["metadata"]["resourceVersion"])))
                        versions.extend(_list_missed_deletions(versions, fresh))
                        versions.extend(
                            raw for raw in fresh["items"] if int(raw["metadata"]["resourceVersion"]) > int(version)
                        )
                        version = fresh["metadata"]["resourceVersion"]
                    # A server that is starting refuses even its administrator for a moment.
                    elif not error.is_transient and error.status not in (403, 404):
                        raise
                    await asyncio.sleep(0.2)

        watch = self.start(follow(listed["metadata"]["resourceVersion"]))
        try:
            yield versions
            assert not watch.done(), f"the recording has a gap: {watch.exception()}"
        finally:
            watch.cancel()

    def kubectl(self, *arguments, stdin=None, check=True):
        command = [self.bin_dir / "kubectl", "--kubeconfig", self.kubeconfig, "--cache-dir", self._scratch / "kubectl"]
        return _execute([*command, *arguments], stdin, check)

    def cli(self, *arguments, stdin=None, check=True):
        """Run `servicescale`, with this cluster in KUBECONFIG."""
        environment = os.environ | {"KUBECONFIG": str(self.kubeconfig)}
        return _execute([sys.executable, "-m", "servicescale", *arguments], stdin, check, environment)


def _list_missed_deletions(versions, fresh):
    """Each gets the resourceVersion of the list that lacks it."""
    latest = {raw["metadata"]["uid"]: raw for raw in versions}
    for raw in fresh["items"]:
        latest.pop(raw["metadata"]["uid"], None)
    version = {"resourceVersion": fresh["metadata"]["resourceVersion"]}
    missed = [raw for raw in latest.values() if not raw.get("deleted")]
    return [raw | {"metadata": raw["metadata"] | version, "deleted": True} for raw in missed]


def _execute(command, stdin, check, environment=None):
    result = subprocess.run(list(map(str, command)), input=stdin or "", capture_output=True, text=True, env=environment)
    assert not check or result.returncode == 0, f"exit {result.returncode}: {result.stderr}"
    return result
