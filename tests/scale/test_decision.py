import random
from dataclasses import replace

import pytest

from servicescale.api.meta import GenerationRef
from servicescale.api.scale import Change, ScaleStatus
from servicescale.scale import history, housekeeping
from servicescale.scale.decision import decide
from servicescale.scale.view import ScaleView
from servicescale.workloads.informers import Unavailable
from servicescale.workloads.workload import ReplicaCounts
from tests.builders import NOW, after, cap, floor, pin, scale, workload
from tests.intents.test_resolution import random_intent, samples


class Service:
    """One service, with a controller that makes each write and pods that follow at once."""

    def __init__(self, replicas, **view):
        self.target, self.status, self.generation, self.view = workload(replicas), ScaleStatus(), 0, view

    def step(self, seconds, intents=None):
        if intents is not None:
            self.intents, self.generation = intents, self.generation + 1
        view = ScaleView(scale(self.intents, self.generation), self.status, self.target, **self.view)
        self.decision = decide(view, after(seconds))
        self.status = self.decision.status
        if write := self.decision.write:
            self.target = workload(write.replicas, self.generation, baseline=write.baseline)
        return self.target.replicas

    def overwrite(self, replicas):
        self.target = replace(self.target, replicas=replicas, replica_managers=("helm",))


def test_adding_then_removing_an_intent_changes_nothing():
    rng = random.Random(3)
    for (_, intents), _ in zip(samples(), range(300), strict=False):
        service = Service(rng.randint(0, 6))
        before = service.step(0, intents), service.status.decided_by, service.target.baseline
        service.step(1, intents | {"extra": random_intent(rng, "extra")})
        service.step(2, intents)
        assert (service.step(7), service.status.decided_by, service.target.baseline) == before


@pytest.mark.parametrize(
    ("target", "outcome"),
    [
        (workload(3, stamped=2), "Success"),
        (workload(3, stamped=1), "InProgress"),
        (workload(3, stamped=2, scale_stamp=GenerationRef("predecessor", 2)), "InProgress"),
        (workload(3, stamped=2, is_observed=False), "InProgress"),
        (workload(4, stamped=2, pods=ReplicaCounts(3, 3, 3, 3)), "InProgress"),
        (workload(3, stamped=2, pods=ReplicaCounts(4, 3, 4, 4)), "InProgress"),
        (workload(3, stamped=2, pods=ReplicaCounts(3, 3, 3, 2)), "InProgress"),
        (Unavailable("TargetNotFound", ""), "InProgress"),
    ],
)
def test_success_needs_this_generations_stamp_and_all_its_pods(target, outcome):
    view = ScaleView(scale({"deployment": pin(3)}, generation=2), ScaleStatus(), target)
    assert decide(view, NOW).status.workflow_status == outcome


def test_success_is_final_and_later_health_is_in_the_conditions():
    service = Service(3)
    service.step(0, {"deployment": pin(3)})
    service.step(1)
    service.target = replace(service.target, pods=ReplicaCounts(3, 3, 1, 1))
    service.step(2)
    service.step(1000)
    assert (service.status.workflow_status, service.status.is_true("Ready"), service.status.is_true("Stalled")) == (
        "Success",
        False,
        True,
    )


def test_a_vanished_intent_is_waited_for_but_an_edited_or_expired_one_is_not():
    base = {"deployment": pin(2)}
    service = Service(2)
    service.step(0, base | {"a": floor(9), "b": floor(7), "c": floor(5, expires_at=after(60))})
    assert service.step(10, base | {"b": floor(7), "c": floor(5, expires_at=after(60))}) == 9
    assert (service.status.desired_replicas, service.decision.wake_at) == (7, after(15))
    assert service.step(13, base | {"c": floor(5, expires_at=after(60))}) == 9
    assert (service.step(15), service.decision.needs_fresh_view) == (7, True)
    assert service.step(18) == 5
    assert service.step(19, base | {"c": floor(4, expires_at=after(60))}) == 4
    assert service.step(60, base) == 2


def test_a_clock_that_steps_back_lengthens_no_scale_down_delay():
    service = Service(2)
    service.step(3600, {"deployment": pin(2), "a": floor(9)})
    assert service.step(3601, {"deployment": pin(2)}) == 9
    assert (service.step(2), service.step(7)) == (9, 2)


def test_a_clock_that_steps_back_puts_off_no_revert():
    service = Service(5)
    service.step(3600, {"deployment": pin(5)})
    for second in (3601, 3602, 3603):
        service.overwrite(1)
        service.step(second)
    service.overwrite(1)
    assert (service.step(4), service.step(5)) == (1, 5)


def test_the_deadline_does_not_run_during_a_scale_down_delay():
    service = Service(2)
    service.step(0, {"deployment": pin(2), "a": floor(9)})
    service.target = replace(service.target, progress_deadline=1)
    service.step(1, {"deployment": pin(2)})
    service.step(5)
    assert service.status.workflow_status == "InProgress"


def test_a_scale_down_delay_never_holds_back_an_increase_or_a_persons_cap():
    service = Service(4)
    service.step(0, {"deployment": pin(4), "a": cap(1)})
    assert service.step(1, {"deployment": pin(4), "b": floor(9)}) == 9
    assert service.step(2, {"deployment": pin(4), "oncall": cap(6, priority=1000)}) == 6


def test_put_backs_slow_down_but_a_new_intent_is_never_delayed_and_quiet_clears_the_contest():
    service = Service(5)
    service.step(0, {"deployment": pin(5)})
    put_back = []
    for second in range(1, 40):
        service.overwrite(1)
        if service.step(second) == 5:
            put_back.append(second)
    assert put_back == [1, 2, 3, 4, 6, 10, 18, 28, 38]
    assert service.step(39, {"deployment": pin(6)}) == 6
    assert service.status.is_true("Contested")
    service.step(38 + 15 * 60)
    assert not service.status.is_true("Contested")


@pytest.mark.parametrize(
    ("hpa_count", "overlay", "expected"),
    [(10, {}, 10), (10, {"a": floor(6)}, 10), (4, {"a": floor(6)}, 6), (10, {"a": cap(5)}, 5), (10, {"a": pin(1)}, 1)],
)
def test_beside_an_hpa_on_the_workload_only_bounds_are_enforced(hpa_count, overlay, expected):
    service = Service(hpa_count, direct_autoscalers=("hpa",))
    assert service.step(0, {"deployment": pin(3)} | overlay) == service.step(1) == expected


@pytest.mark.parametrize(("autoscalers", "reported"), [(("hpa",), 100), ((), None)])
def test_the_workloads_own_count_is_reported_only_beside_an_hpa(autoscalers, reported):
    service = Service(100, direct_autoscalers=autoscalers)
    service.target = replace(service.target, pods=ReplicaCounts(125, 25, 100, 100))
    service.step(0, {"deployment": pin(100)})
    assert (service.status.replicas, service.status.workload_replicas) == (125, reported)


def test_beside_an_hpa_a_shed_count_is_restored_but_a_floor_is_not_taken_for_one():
    service, base = Service(4, direct_autoscalers=("hpa",)), {"deployment": pin(10)}
    assert [service.step(0, base | {"a": floor(5)}), service.step(1)] == [5, 5]
    assert [service.step(2, base | {"a": cap(0)}), service.step(3, base | {"a": floor(0)})] == [0, 4]


@pytest.mark.parametrize(
    ("hpa_count", "overlay", "bounded", "afterwards"),
    [(2, floor(3), 3, 3), (2, pin(5), 5, 5), (2, cap(0), 0, 2), (6, cap(5), 5, 6), (12, cap(1), 1, 8)],
)
def test_beside_an_hpa_a_cleared_intent_never_jumps_above_the_hpas_count(hpa_count, overlay, bounded, afterwards):
    service = Service(hpa_count, direct_autoscalers=("hpa",))
    base = {"deployment": pin(8)}
    assert [service.step(0, base | {"a": overlay}), service.step(1), service.step(1000)] == [bounded] * 3
    assert service.status.workflow_status != "Failure"
    service.step(1001, base)
    assert [service.step(1010), service.step(1011)] == [afterwards] * 2


def test_a_new_template_is_not_stalled_by_the_deadline_of_the_last():
    service = Service(3)
    service.step(0, {"deployment": pin(3)})
    service.target = replace(service.target, pods=ReplicaCounts(4, 1, 3, 3))
    service.step(1)
    service.step(700)
    assert service.status.is_true("Stalled")
    service.target = replace(service.target, spec_hash="another template")
    service.step(701)
    assert service.status.find_condition("Ready").reason == "Progressing"


@pytest.mark.parametrize(
    ("intents", "target", "view", "edits"),
    [
        ({}, workload(3), {}, {"adopted": pin(3)}),
        ({}, workload(0, 1, baseline=8), {}, {"adopted": pin(8)}),
        ({}, workload(2, 1, baseline=8, written=0), {}, {"adopted": pin(2)}),
        ({}, workload(3), {"governed_by": "older"}, {}),
        ({f"writer-{number}": cap(1) for number in range(32)}, workload(3), {}, {}),
        ({"deployment": pin(4), "a": cap(0)}, workload(0), {"autoscalers": ("hpa",)}, {"autoscaler": pin(4)}),
        (
            {"deployment": pin(4), "a": cap(0, expires_at=NOW), "b": cap(1, expires_at=after(1))},
            workload(0),
            {},
            {"a": None},
        ),
    ],
)
def test_housekeeping_edits(intents, target, view, edits):
    assert housekeeping.plan_edits(ScaleView(scale(intents), ScaleStatus(), target, **view), NOW) == edits


def test_history_keeps_the_last_ten_and_each_writers_latest():
    changes = ()
    for count, writer in enumerate(["east", "east", "oncall", *["autoscaler"] * 30]):
        changes = history.append_change(changes, Change(time=NOW, from_=count - 1, to=count, decided_by=writer))
    assert [change.to for change in changes] == [1, 2, *range(23, 33)]
    for count in range(100):
        changes = history.append_change(changes, Change(time=NOW, from_=0, to=count, decided_by=f"surge-{count}"))
    assert len(changes) == 42


def test_beside_an_hpa_its_slow_climb_from_a_cap_does_not_lower_the_restored_count():
    service = Service(100, direct_autoscalers=("hpa",))
    base = {"deployment": pin(100)}
    assert service.step(0, base | {"a": cap(10)}) == 10
    service.overwrite(20)
    assert service.step(1) == 10
    assert service.step(2, base | {"a": floor(0)}) == 100
