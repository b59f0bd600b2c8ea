"""The next step in adding or removing a claim's Machine."""

import pytest

from servicescale.nodes.providers.clusterapi.resizing import (
    build_scale_up_ledger,
    find_unassigned_machines,
    plan_removal,
)
from tests.nodes.providers.clusterapi.builders import build_group, build_machines


@pytest.mark.parametrize(
    ("given", "listed", "action", "machine"),
    [
        (build_group(2, "A B"), "a:B b:A", "SCALE_DOWN", "b"),
        (build_group(2, "A B"), "a:A:marked b:B:marked", "SCALE_DOWN", "a"),
        (build_group(1, "A"), "a:B:deleting b:A", "SCALE_DOWN", "b"),
        # A lower count would take another Machine, or none.
        (build_group(2, "A B"), "a:B:marked b:A:marked", "WAIT", None),
        (build_group(2, "A"), "a:A b:marked", "WAIT", None),
        (build_group(2, "A B"), "a:A", "WAIT", None),
        (build_group(1, "A"), "a:A b", "WAIT", None),
        (build_group(2, "A"), "a:A:old b", "WAIT", None),
        (build_group(1, "A", annotations={"cluster.x-k8s.io/paused": ""}), "a:A", "WAIT", None),
        # This pauses only rollouts.
        (build_group(1, "A", paused=True), "a:A", "SCALE_DOWN", "a"),
        (build_group(1, "A", min_size=1), "a:A", "REMOVE_FROM_LEDGER", None),
        # The count has been lowered, and is never lowered again.
        (build_group(1), "a:A:marked b", "WAIT", None),
        (build_group(1), "a:A:deleting b", "WAIT", None),
        (build_group(1), "b", "DONE", None),
        (build_group(2, "B"), "a:A:marked b", "DELETE_MACHINE", "a"),
        # It has no Machine.
        (build_group(2, "A", "b"), "b", "SCALE_DOWN", None),
        (build_group(2, "A", "b"), "a:A:deleting b", "SCALE_DOWN", None),
        (build_group(1, "A", "b"), "b", "REMOVE_FROM_LEDGER", None),
        (build_group(2, "A B", "b"), "b", "REMOVE_FROM_LEDGER", None),
        (build_group(2, "A B"), "c:new", "SCALE_DOWN", None),
        (build_group(2, "A", "b"), "b c:new", "SCALE_DOWN", "c"),
        (build_group(2, "A B"), "c d:new", "SCALE_DOWN", "d"),
        (build_group(2, "A", "b"), "b c", "CREATE_SUCCESSOR", "c"),
        (build_group(3, "A B"), "b:B:old c:B", "WAIT", None),
    ],
)
def test_the_next_step_in_removing_claim_a(given, listed, action, machine):
    step = plan_removal(given, build_machines(listed), "A", may_create_successor=True)
    assert (step.action.name, step.machine and step.machine.name) == (action, machine)


def test_only_a_machine_that_came_after_the_order_can_fill_it():
    assert build_scale_up_ledger(build_group(1), build_machines("b"), "A").others == ("b",)
    assert build_scale_up_ledger(build_group(2, "A", "b"), build_machines("b c:new"), "B").others == ("b",)
    assert build_scale_up_ledger(build_group(3, "A", "b"), build_machines("a:A b c"), "B").others == ("b", "c")
    assert [
        each.name for each in find_unassigned_machines(build_group(4, "A B", "b"), build_machines("a:A b c d:deleting"))
    ] == ["c"]
