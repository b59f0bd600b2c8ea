"""The connection to one cluster. Each has tasks of its own, so one that hangs holds up no other."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from datetime import datetime

from servicescale.api.errors import UserError
from servicescale.api.model import API_VERSION
from servicescale.console.answers import ClusterAnswers
from servicescale.console.caches import ConsoleCaches
from servicescale.console.health import ViewHealth, ViewState, assess_probe_failure
from servicescale.operations.errors import NO_RESPONSE
from servicescale.runtime.client import Api
from servicescale.runtime.clock import SYSTEM_CLOCK, Clock
from servicescale.runtime.errors import ApiError
from servicescale.runtime.tasks import Tasks

log = logging.getLogger(__name__)

# A watch of a cluster that has stopped answering is merely silent, so the API server is also asked directly.
PROBE_INTERVAL_SECONDS = 2
MAX_PROBE_SECONDS = 5
# Each attempt may run the kubeconfig's exec plugin, which may ask the user to log in.
RECONNECT_SECONDS = 30


class WatchedCluster:
    def __init__(
        self,
        name: str,
        connect: Callable[[], AbstractAsyncContextManager[Api]],
        read_config_version: Callable[[], object],
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        """`name` is the context. `read_config_version` returns a value that changes when the kubeconfig does."""
        self.name = name
        # When the view was last known to be current.
        self.current_at: datetime | None = None
        self._connect = connect
        self._read_config_version = read_config_version
        self._clock = clock
        self._config_version: object = None
        self._connection_problem: ViewHealth | None = ViewHealth(ViewState.SYNCING, "connecting")
        self._answers: ClusterAnswers | None = None
        # What an earlier connection saw, until this one has synced.
        self._earlier_caches: ConsoleCaches | None = None

    @property
    def health(self) -> ViewHealth:
        if self._connection_problem:
            return self._connection_problem
        assert self._answers is not None
        return self._answers.caches.assess_health()

    @property
    def caches(self) -> ConsoleCaches | None:
        """What was last seen of the cluster, which `health` may call outdated. None before the first complete list."""
        if self._answers and self._answers.caches.has_synced:
            return self._answers.caches
        return self._earlier_caches

    @property
    def answers(self) -> ClusterAnswers | None:
        """None unless the view is current: nothing is computed from an outdated one."""
        return self._answers if self.health.is_current else None

    async def run(self) -> None:
        """Follow the cluster until cancelled."""
        while True:
            self._config_version = self._read_config_version()
            try:
                async with self._connect() as api:
                    await self._follow(api)
            except Exception as error:
                # If this task ended, the cluster would keep its last state, which may be Live.
                if not isinstance(error, UserError | ApiError):
                    log.exception("cannot follow a cluster")
                self._connection_problem = ViewHealth(ViewState.UNREACHABLE, str(error) or type(error).__name__)
            reconnect_at = self._clock.monotonic() + RECONNECT_SECONDS
            while not self._has_new_config() and self._clock.monotonic() < reconnect_at:
                await self._clock.sleep(PROBE_INTERVAL_SECONDS)

    def _has_new_config(self) -> bool:
        return self._read_config_version() != self._config_version

    async def _follow(self, api: Api) -> None:
        """Return when a new connection is needed."""
        tasks = Tasks()
        try:
            self._earlier_caches = self.caches
            caches = ConsoleCaches(api, tasks, self._clock)
            self._answers = ClusterAnswers(caches, tasks, self._clock)
            while not tasks.dead:
                await self._probe(api, caches)
                # A cluster that has been created again may have another address.
                if self._connection_problem and self._has_new_config():
                    return
                if caches.has_synced:
                    self._earlier_caches = None
                await self._clock.sleep(PROBE_INTERVAL_SECONDS)
            self._connection_problem = ViewHealth(ViewState.STALE, f"the {tasks.dead[0]} has died")
        finally:
            await tasks.close()

    async def _probe(self, api: Api, caches: ConsoleCaches) -> None:
        asked_at = self._clock.now()
        try:
            async with asyncio.timeout(MAX_PROBE_SECONDS):
                served = await api.discover(API_VERSION)
        except TimeoutError:
            message = f"no answer from {api.credentials.server} within {MAX_PROBE_SECONDS} s"
            self._connection_problem = assess_probe_failure(ApiError(NO_RESPONSE, message))
        except ApiError as error:
            self._connection_problem = assess_probe_failure(error)
        else:
            self._connection_problem = None
            caches.follow_crds({entry["name"] for entry in served})
            if self.health.is_current:
                self.current_at = asked_at
