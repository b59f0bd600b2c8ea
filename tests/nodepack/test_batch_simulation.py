"""Tasks replayed on a batch pool."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodepack.batch import Policy
from nodepack.batch_simulation import Setup, Task, simulate


@pytest.mark.parametrize(("running", "launches", "done"), [(120, [], 130), (1000, [300], 1000)])
def test_a_node_is_bought_at_the_delay_only_if_no_slot_frees(running, launches, done):
    outcome = simulate([Task(0, running, 0), Task(0, 10)], Setup(1, 30, 60, nodes=1), Policy(1, 300))
    assert ([node.launched for node in outcome.timelines[1:]], outcome.completion_seconds) == (launches, done)


def test_a_trickle_keeps_only_the_active_node():
    tasks = [Task(0, 30, node) for node in range(6)] + [Task(second, 20) for second in range(20, 251, 10)]
    immediate, drained = (simulate(tasks, Setup(4, 30, 60, 6), policy) for policy in (Policy(), Policy(1, 30)))
    assert (immediate.node_seconds, drained.node_seconds, drained.completion_seconds) == (1830, 780, 270)
    assert [node.retired for node in drained.timelines] == [330, 90, 90, 90, 90, 90]


def test_a_stream_of_short_tasks_reuses_a_few_nodes():
    tasks = [Task(1 + index * 30 // 64, 10) for index in range(64)]
    immediate, serial = (simulate(tasks, Setup(4, 30, 30), policy) for policy in (Policy(), Policy(1, 30)))
    assert (immediate.node_seconds, immediate.completion_seconds, immediate.peak_nodes) == (1120, 59, 16)
    assert (serial.node_seconds, serial.completion_seconds, serial.utilization) == (400, 121, 0.4)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.builds(Task, st.integers(0, 900), st.integers(0, 200), st.none()), min_size=1, max_size=40),
    st.builds(Setup, st.integers(1, 4), st.integers(0, 40), st.integers(0, 60), st.integers(0, 3)),
    st.builds(Policy, st.integers(0, 3), st.integers(0, 60)),
)
@pytest.mark.slow
def test_all_work_is_done_on_nodes_that_are_up_and_growth_is_serial(tasks, setup, policy):
    outcome = simulate(tasks, setup, policy)
    work = 0
    for node in outcome.timelines:
        assert all(node.ready <= at <= node.retired and 0 <= used <= setup.slots for at, used in node.occupancy)
        work += sum(used * (end - at) for (at, used), (end, _) in zip(node.occupancy, node.occupancy[1:], strict=False))
        starting = sum(other.launched <= node.launched < other.ready for other in outcome.timelines)
        assert not policy.delay or starting <= max(1, policy.min_active)
    assert work == sum(task.duration for task in tasks)
