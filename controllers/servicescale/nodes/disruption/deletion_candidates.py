"""Keeps evicted pods off the nodes that will be removed next, with a PreferNoSchedule taint."""

from collections.abc import Collection
from contextlib import suppress

from servicescale.api.nodetemplate import DELETION_CANDIDATE
from servicescale.cluster.state.node import StateNode
from servicescale.nodes.shared.client import NodeClient
from servicescale.runtime.errors import ApiError
from servicescale.runtime.tasks import gather_limited

_TAINT = {"key": DELETION_CANDIDATE, "effect": "PreferNoSchedule"}
_MAX_CONCURRENT_WRITES = 8
# The next command tends to follow within this time, and to want much the same taints.
_LINGER_SECONDS = 15


class DeletionCandidates:
    """A restart loses when a consolidation last ran, so the taints go as soon as none is running."""

    def __init__(self, client: NodeClient) -> None:
        self._client = client
        self._keep_until = 0.0

    async def mark(self, node_names: Collection[str]) -> None:
        """Taint these nodes and no others."""
        self._keep_until = self._client.clock.monotonic() + _LINGER_SECONDS
        await self._apply(node_names)

    async def expire(self, *, is_consolidating: bool) -> None:
        now = self._client.clock.monotonic()
        if is_consolidating:
            self._keep_until = now + _LINGER_SECONDS
        elif now >= self._keep_until:
            await self.clear()

    async def clear(self) -> None:
        await self._apply(())

    async def _apply(self, node_names: Collection[str]) -> None:
        nodes = self._client.view.nodes
        outdated = [node for node in nodes if node.has_taint(DELETION_CANDIDATE) != (node.name in node_names)]
        await gather_limited(self._toggle_taint, outdated, _MAX_CONCURRENT_WRITES)

    async def _toggle_taint(self, node: StateNode) -> None:
        taints = [taint for taint in node.spec_taints if taint["key"] != DELETION_CANDIDATE]
        if not node.has_taint(DELETION_CANDIDATE):
            taints.append(_TAINT)
        # The taint is only a hint, so no command waits for it. The next pass removes a taint that is left over.
        with suppress(ApiError):
            await self._client.patch_node(node, taints=taints)
