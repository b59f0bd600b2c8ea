"""ScaleSchedule on the real API server, with the chart's own account."""

from datetime import timedelta

import pytest

from e2e.harness import manifests
from servicescale.api import times
from servicescale.api.model import API_VERSION
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import SCALE_SCHEDULES

NIGHT = {"start": "0 20 * * mon-fri", "end": "0 7 * * mon-fri"}
CAPPED = NIGHT | {"maxPercent": 25}


def schedule(*windows, name="night", **spec):
    return manifests.manifest(API_VERSION, "ScaleSchedule", name, {"windows": list(windows), **spec})


REFUSED = {
    "four fields": (schedule(CAPPED | {"start": "0 20 * *"}), r"windows\[0\].start.*five cron fields"),
    "zone": (schedule(CAPPED, timeZone="+02:00"), "timeZone.*IANA time zone"),
    "percentage": (schedule(NIGHT | {"maxPercent": -1}), r"windows\[0\].maxPercent"),
    "no bound": (schedule(NIGHT), "a window needs minPercent"),
    "crossed": (schedule(CAPPED | {"minPercent": 50}), "minPercent must not be above maxPercent"),
    "no length": (schedule(CAPPED | {"end": NIGHT["start"]}), "start and end must differ"),
    "no window": (schedule(), "spec.windows"),
    "dotted name": (schedule(CAPPED, name="night.2"), "have no dot"),
    "long name": (schedule(CAPPED, name="a" * 52), "at most 51 characters"),
}


def test_bad_input_is_refused_with_the_field_named(bare_ns):
    for manifest, message in REFUSED.values():
        with pytest.raises(ApiError, match=message):
            bare_ns.apply(manifest)


@pytest.mark.processes
def test_a_cap_gives_way_to_a_failover_and_goes_with_its_schedule(ns, operator):
    ns.service("pay", 4, tier=0, failoverMaxReplicas=2)
    ns.service("web", 4, tier=2)
    now = times.now()
    hours = {"start": now - timedelta(hours=1), "end": now + timedelta(hours=2)}
    window = {field: f"0 {time.hour} * * *" for field, time in hours.items()}
    selector = {"matchLabels": {"kubernetes.io/metadata.name": ns.namespace}}
    name = ns.namespace
    operator["schedule"].start()
    ns.apply(schedule(window | {"maxPercent": 25}, window | {"maxReplicas": 3}, name=name, namespaceSelector=selector))
    try:
        ns.wait_status(SCALE_SCHEDULES, name, open=True, services=2)
        ns.wait_replicas(pay=1, web=1)

        failover = ns.failover()
        ns.engage(failover)
        ns.wait_replicas(pay=4, web=1)
        assert ns.intents("pay")[f"failover-{failover}"]["base"] == 4
        ns.fail_back(failover)
        ns.wait_replicas(pay=1, web=1)

        ns.patch(SCALE_SCHEDULES, name, {"spec": {"timeZone": "Mars/Olympus"}})
        assert "Mars/Olympus" in ns.wait_condition(SCALE_SCHEDULES, name, "Stalled", "InvalidTimeZone")["message"]
    finally:
        ns.delete(SCALE_SCHEDULES, name)
    ns.wait_replicas(pay=4, web=4)
