import html
import re
from contextlib import asynccontextmanager

import pytest

from servicescale.console.links import Links
from servicescale.console.server import PageRenderer
from servicescale.console.watches import WatchedCluster
from tests.fakes import FakeApiServer


class ConsoleUnderTest:
    """The real watches and pages on virtual time, without HTTP."""

    def __init__(self, env):
        self._env = env
        self._clusters = []
        self._renderer = PageRenderer(self._clusters, Links("/p/", None), env.clock)
        self.config_version = 0

    def watch(self, name="east", server=None, connect=None):
        @asynccontextmanager
        async def connect_to_server():
            yield (server or self._env.server).connect()

        cluster = WatchedCluster(name, connect or connect_to_server, lambda: self.config_version, self._env.clock)
        self._clusters.append(cluster)
        self._env.spawn(cluster.run())
        self._env.advance(0.5)
        return cluster

    def create_server(self):
        return FakeApiServer(self._env.loop, self._env.clock)

    def get(self, path, **query):
        """Return the status and the HTML."""
        return self._env.run(self._renderer.render(path, query))

    def read(self, path, **query):
        """Return the text of the page's main part."""
        main = self.get(path, **query)[1].partition("<main")[2].partition(">")[2].partition("</main>")[0]
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", main)).split())


@pytest.fixture
def console(env):
    return ConsoleUnderTest(env)
