"""The sampling rounds: one list of metrics, added to every history."""

import asyncio
import logging
from dataclasses import replace

from servicescale.api.keys import Key
from servicescale.api.vertical import VerticalScale
from servicescale.runtime import metrics
from servicescale.runtime.controller import Context, Controller, Requeue
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import Resource
from servicescale.vertical.controller import VerticalController
from servicescale.vertical.recommender.pod_metrics import MetricsRound

log = logging.getLogger(__name__)

POD_METRICS = Resource("metrics.k8s.io/v1beta1", "PodMetrics", "pods")
# The only key of this controller.
_ROUND = "round"
# This many VerticalScales take a few milliseconds. The round then yields, for the watches and the lease.
_SCALES_PER_YIELD = 100

_rounds = metrics.meter.create_counter("servicescale.vertical.rounds", "", "Sampling rounds, by result.")


class Sampler(Controller[str]):
    name = "vertical-sampler"
    workers = 1

    def __init__(self, context: Context, controller: VerticalController) -> None:
        super().__init__(context)
        self._controller = controller
        self._round_number = 0
        controller.scales.subscribe(self._on_scale)

    def on_started_leading(self) -> None:
        self.enqueue(_ROUND)

    async def reconcile(self, _: str) -> Requeue | None:
        controller = self._controller
        started = self.clock.monotonic()
        await controller.release_orphaned_surges()
        if not len(controller.scales):
            controller.latest_round = None
            return None

        self._round_number += 1
        previous = controller.latest_round
        latest = await self._fetch_round()
        controller.latest_round = latest
        # Every status reports whether metrics can be read.
        has_error_changed = previous is None or previous.error != latest.error
        if latest.error and has_error_changed:
            log.warning("cannot read metrics.k8s.io: %s", latest.error)
        for index, scale in enumerate(list(controller.scales)):
            if self._add_round(scale, latest) or has_error_changed:
                controller.enqueue(scale.metadata.key, priority=1)
            if index % _SCALES_PER_YIELD == 0:
                await asyncio.sleep(0)
        _rounds.add(1, {"result": "error" if latest.error else "done"})

        # A round that overruns its interval is still followed by a short pause.
        elapsed = self.clock.monotonic() - started
        return Requeue(max(controller.interval / 10, controller.interval - elapsed))

    async def _fetch_round(self) -> MetricsRound:
        now = self.clock.now().timestamp()
        # The API server passes on the metrics server's reply, with the `Date` of whichever node that runs on.
        metrics_api = replace(self.api, on_date=None)
        try:
            # The metrics API has no pages.
            listed = await metrics_api.read(POD_METRICS.build_path())
        except ApiError as error:
            hint = "; is metrics-server installed?" if error.status == 404 else ""
            return MetricsRound(now, grace=0, error=f"{error}{hint}")
        return MetricsRound.parse(listed.get("items") or (), now, grace=2 * self._controller.interval)

    def _add_round(self, scale: VerticalScale, latest: MetricsRound) -> bool:
        """Return whether the VerticalScale must be reconciled. Most need not be."""
        store = self._controller.checkpoints
        usage = store.get_loaded(scale.metadata)
        if usage is None:
            return True
        gaps_before = (usage.missing, usage.low_coverage)
        usage.add_round(self._controller.list_pods(scale), latest)
        is_save_due = store.mark_if_save_due(scale.metadata, self._round_number)
        have_estimates_changed = usage.update_estimates(latest.time)
        return have_estimates_changed or is_save_due or (usage.missing, usage.low_coverage) != gaps_before

    def _on_scale(self, _: Key, old: VerticalScale | None, new: VerticalScale | None) -> None:
        if new and not old and self._controller.latest_round is None:
            self.enqueue(_ROUND)
