import pytest

from servicescale.api.conditions import Readiness, ReadinessState, WorkflowStatus
from servicescale.workloads.rollout import compute_rollout_status
from servicescale.workloads.workload import ReplicaCounts
from tests.builders import after, workload


def follow(*steps, watched_since=None):
    """Judge a workload at each (time, desired, available), and return the outcomes. None is a workload not yet seen."""
    clock, outcomes = None, []
    for seconds, desired, available in steps:
        seen = (
            None if available is None else workload(desired, pods=ReplicaCounts(desired, desired, available, available))
        )
        judgement = compute_rollout_status(
            seen,
            desired,
            waiting=None,
            previous_progress=clock,
            deadline_seconds=600,
            now=after(seconds),
            watched_since=watched_since,
        )
        clock = judgement.progress
        outcomes.append(judgement.outcome[0])
    return "".join(outcomes)


def test_the_deadline_counts_from_the_last_progress():
    assert follow((0, 3, 0), (599, 3, 0), (600, 3, 0)) == "IIF"
    assert follow((0, 3, 0), (599, 3, 1), (1198, 3, 2), (1797, 3, 3)) == "IIIS"


def test_pods_are_not_failed_at_first_sight_after_an_outage():
    assert follow((0, 3, None), (900, 3, 2), (1499, 3, 2), (1500, 3, 2)) == "IIIF"
    assert follow((0, 3, None), (600, 3, None)) == "IF"


def test_flapping_pods_and_a_restless_autoscaler_are_no_progress():
    assert follow((0, 3, 1), (200, 3, 0), (400, 3, 1), (600, 3, 1)) == "IIIF"
    assert follow((0, 3, 0), (200, 5, 0), (400, 2, 0), (600, 3, 0)) == "IIIF"


@pytest.mark.parametrize(
    ("is_observed", "waiting"), [(False, None), (True, Readiness(ReadinessState.RECONCILING, "Scaling", ""))]
)
def test_pods_that_look_done_prove_nothing_before_the_write_is_seen(is_observed, waiting):
    judgement = compute_rollout_status(
        workload(3, is_observed=is_observed),
        3,
        waiting=waiting,
        previous_progress=None,
        deadline_seconds=9,
        now=after(0),
    )
    assert (judgement.outcome, judgement.is_held_back) == (WorkflowStatus.IN_PROGRESS, True)


@pytest.mark.parametrize(
    ("desired", "available", "outcome"), [(3, 1, "F"), (3, 0, "I"), (5, 3, "I"), (3, None, "I"), (3, 3, "S")]
)
def test_unwatched_time_counts_only_for_pods_that_stand_as_recorded(desired, available, outcome):
    assert follow((0, 3, 1), (900, desired, available), watched_since=after(899)) == "I" + outcome


def follow_write(*steps, has_template=True):
    """Judge (time, whether our write is still awaited, workload) for a count of 3."""
    failing = Readiness(ReadinessState.RECONCILING, "WriteFailed", "")
    clock = None
    outcomes = ""
    for seconds, is_awaited, seen in steps:
        judgement = compute_rollout_status(
            seen,
            3,
            waiting=failing if is_awaited else None,
            previous_progress=clock,
            deadline_seconds=600,
            now=after(seconds),
            has_template=has_template,
        )
        clock = judgement.progress
        outcomes += judgement.outcome[0]
    return outcomes


def test_a_write_that_lands_late_gives_the_workloads_controller_a_deadline_of_its_own():
    unseen = workload(3, is_observed=False, pods=ReplicaCounts(2, 2, 2, 2))
    steps = [(0, True, workload(2)), (600, False, unseen), (1199, False, unseen), (1200, False, unseen)]
    assert follow_write(*steps) == "IIIF"


@pytest.mark.parametrize(("replicas", "has_template", "outcomes"), [(3, True, "II"), (2, True, "IF"), (3, False, "IF")])
def test_a_write_that_never_lands_is_no_failure_if_it_would_only_stamp(replicas, has_template, outcomes):
    steps = [(seconds, True, workload(replicas)) for seconds in (0, 600)]
    assert follow_write(*steps, has_template=has_template) == outcomes


@pytest.mark.parametrize(("has_template", "outcomes"), [(True, "IIIF"), (False, "IIFF")])
def test_pods_make_progress_while_a_write_that_would_only_stamp_keeps_failing(has_template, outcomes):
    available_at = {0: 0, 599: 1, 1198: 1, 1199: 1}
    steps = [(at, True, workload(3, pods=ReplicaCounts(3, 3, count, count))) for at, count in available_at.items()]
    assert follow_write(*steps, has_template=has_template) == outcomes


def test_the_deadline_runs_again_from_the_end_of_an_outage():
    assert follow((0, 3, 1), (900, 5, 3), (1499, 5, 3), (1500, 5, 3), watched_since=after(899)) == "IIIF"


def test_progress_recorded_in_the_future_counts_as_now():
    assert follow((3600, 3, 1), (0, 3, 1), (600, 3, 1)) == "IIF"
