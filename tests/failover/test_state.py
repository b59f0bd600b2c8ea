"""What the controllers remember, and when they forget it."""

import pytest

from servicescale.api.failover import FINALIZER
from servicescale.api.keys import Key
from servicescale.failover.caches import FailoverCaches
from servicescale.failover.state import ActivationState, FailoverMemory
from servicescale.runtime.resources import FAILOVERS

BATCH = Key("shop", "batch")
ENGAGED = {
    "metadata": {"name": "east", "finalizers": [FINALIZER]},
    "spec": {"active": True},
    "status": {"phase": "Active", "activations": 1},
}


@pytest.fixture
def caches(env):
    env.server.put(FAILOVERS, ENGAGED)
    caches = env.run(lambda: FailoverCaches(env.build_context().caches))
    env.wait_until(lambda: len(caches.failovers) == 1)
    return caches


@pytest.fixture
def state(env, caches):
    return ActivationState(caches, env.clock)


def get_east(caches):
    return caches.failovers.get(Key("", "east"))


def test_a_new_term_keeps_only_the_wiped_bases(caches, state):
    east = get_east(caches)
    state.confirm(east)
    state.order_caps(east, {BATCH: 1})
    state.record_write_error(BATCH, "refused")
    state.get(east).wiped_bases[BATCH] = 4
    assert state.get(east).has_first_orders
    state.reset()
    assert state.get(east) == FailoverMemory(wiped_bases={BATCH: 4})
    assert state.snapshot_services(east).write_errors == {}


def test_an_edit_drops_the_ordered_caps_and_refuses_those_of_the_old_spec(env, caches, state):
    before = get_east(caches)
    state.order_caps(before, {BATCH: 1})
    assert state.snapshot_services(before).ordered_caps == {BATCH: 1}
    env.server.edit(FAILOVERS, "east", {"spec": {"incident": {"percent": {"0": 300}}}})
    env.advance(1)
    state.order_caps(before, {BATCH: 0})
    assert state.get(get_east(caches)) == FailoverMemory()


def test_a_failover_that_is_created_again_inherits_nothing(env, caches, state):
    deleted = get_east(caches)
    state.confirm(deleted)
    state.order_caps(deleted, {BATCH: 1})
    env.server.delete(FAILOVERS, "east", force=True)
    env.server.put(FAILOVERS, ENGAGED)
    env.advance(1)
    state.get(deleted).ordered_caps[BATCH] = 0
    assert state.get(get_east(caches)) == FailoverMemory()
    assert state.snapshot_services(get_east(caches)).other_caps == {}
