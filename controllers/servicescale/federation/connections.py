"""One connection for each MemberCluster. They run on standbys too, so a new leader can act at once."""

import asyncio
from collections.abc import Callable
from functools import partial

from servicescale.api.keys import Key
from servicescale.api.member_cluster import MemberCluster
from servicescale.federation.caches import MemberCaches
from servicescale.federation.connection import ConnectionSettings, MemberConnection
from servicescale.runtime.controller import Context
from servicescale.runtime.resources import MEMBER_CLUSTERS


class MemberConnections:
    def __init__(self, context: Context, settings: ConnectionSettings) -> None:
        self.clusters = context.caches.informer(MEMBER_CLUSTERS, MemberCluster.parse)
        # Each is called with a member's name when its health changes.
        self.health_handlers: list[Callable[[str], None]] = []
        # Each is called with a member's caches before they fill.
        self.cache_handlers: list[Callable[[MemberCaches], None]] = []
        self._context = context
        self._settings = settings
        self._connections: dict[str, MemberConnection] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self.clusters.subscribe(self._on_cluster)

    def get(self, name: str) -> MemberConnection:
        return self._connections[name]

    def find_ready_caches(self, name: str) -> MemberCaches | None:
        connection = self._connections.get(name)
        return connection.caches if connection and connection.is_ready else None

    def _on_cluster(self, key: Key, _old: MemberCluster | None, new: MemberCluster | None) -> None:
        name = key.name
        secret = new.spec.kubeconfig_secret_ref if new else None
        if name in self._connections:
            if self._connections[name].secret == secret:
                return
            del self._connections[name]
            self._tasks.pop(name).cancel()
        if secret:
            on_health = partial(self._on_health, name)
            connection = MemberConnection(self._context, self._settings, secret, on_health, self._on_caches)
            self._connections[name] = connection
            self._tasks[name] = self._context.caches.start(f"connection to {name}", connection.run())

    def _on_health(self, name: str) -> None:
        for handler in self.health_handlers:
            handler(name)

    def _on_caches(self, caches: MemberCaches) -> None:
        for handler in self.cache_handlers:
            handler(caches)
