import json

import pytest

from servicescale.runtime.resources import DEPLOYMENTS, FAILOVERS, SERVICE_SCALES
from tests.cli.builders import put_deployment, put_failover, put_scale

FREEZE = ("intent", "set", "--all", "oncall", "--freeze", "-A")


@pytest.fixture(autouse=True)
def fleet(env):
    for name, replicas, tier in (("pay", 4, 0), ("geo", 0, None), ("web", 6, 5)):
        put_deployment(env, name, replicas)
        put_scale(env, name, {"deployment": {"replicas": replicas}}, metadata={"labels": {"app": name}}, tier=tier)


def get_pins(env):
    intents = {raw["metadata"]["name"]: raw["spec"]["intents"] for raw in env.server.list(SERVICE_SCALES)}
    return {name: held["oncall"]["replicas"] for name, held in intents.items() if "oncall" in held}


@pytest.mark.parametrize("answer", ["n\n", ""])
def test_a_bulk_write_shows_the_services_and_does_nothing_without_a_yes(cli, env, answer):
    result = cli(*FREEZE, stdin=answer)
    rows = [line.split() for line in result.stderr.splitlines() if line.startswith("shop")]
    assert rows[0] == ["shop", "pay", "0", "-", "exactly", "4", "4", "4"] and len(rows) == 3
    assert (result.returncode, get_pins(env)) == (1, {})


def test_a_partial_failure_is_named_and_a_repeat_moves_no_frozen_count(cli, env):
    env.server.fail(403, "not yours", verb="patch", name="web")
    result = cli(*FREEZE, stdin="y\n")
    assert (result.returncode, get_pins(env)) == (1, {"pay": 4, "geo": 0})
    assert "error: shop/web: not yours" in result.stderr and "1 of 3 services failed: shop/web" in result.stderr

    for name in ("pay", "geo"):
        env.server.edit(DEPLOYMENTS, f"shop/{name}", {"spec": {"replicas": 9}})
    result = cli(*FREEZE, "--yes")
    assert (result.returncode, result.stdout) == (0, "oncall: 1 written, 2 unchanged, 0 failed\n")
    assert cli(*FREEZE, "--yes", "--for=1h", "--reason=again").returncode == 0
    assert get_pins(env) == {"pay": 4, "geo": 0, "web": 6}


@pytest.mark.parametrize("stale", [{"priority": 50}, {"priority": 1000, "expiresAt": "2020-01-01T00:00:00Z"}])
def test_a_pin_that_is_expired_or_of_another_priority_is_no_freeze(cli, env, stale):
    env.server.edit(SERVICE_SCALES, "shop/pay", {"spec": {"intents": {"oncall": {"replicas": 1, **stale}}}})
    cli(*FREEZE, "-y")
    assert get_pins(env)["pay"] == 4


def test_services_that_cannot_be_frozen_hold_up_no_other(cli, env):
    env.server.delete(DEPLOYMENTS, "shop/pay")
    env.server.put(SERVICE_SCALES, {"metadata": {"namespace": "shop", "name": "bad"}, "spec": {}})
    env.server.before(lambda _: env.server.delete(SERVICE_SCALES, "shop/geo"), verb="patch", name="geo")
    result = cli(*FREEZE, "-y", "-ojson")
    outcomes = {service["name"]: service["outcome"] for service in json.loads(result.stdout)["services"]}
    assert (result.returncode, outcomes) == (
        1,
        {"pay": "Failed", "web": "Written", "geo": "Unchanged", "bad": "Failed"},
    )


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-nshop --tier 0", {"pay"}),
        ("-A --tier 0,5 -l app!=pay", {"web"}),
        ("-n other", set()),
        ("-A --dry-run", set()),
    ],
)
def test_the_flags_select_the_services(cli, env, flags, expected):
    result = cli("intent", "set", "--all", "oncall", "--replicas=1", "-y", *flags.split())
    assert (result.returncode, set(get_pins(env))) == (1 if "other" in flags else 0, expected)


@pytest.mark.parametrize(
    "words", ["--all", "--all pay oncall", "oncall -A", "pay oncall -A", "--all a --tier 6", "--all a -l="]
)
def test_an_unclear_selection_is_refused(cli, env, words):
    assert cli("intent", "clear", "-y", *words.split()).returncode == 2
    assert env.server.calls == []


def test_list_and_clear(cli, env):
    cli(*FREEZE, "-y", "--tier=0")
    listed = json.loads(cli("intent", "list", "-A", "-l", "app=pay", "-ojson").stdout)["intents"]
    assert [(entry["writer"], entry["decides"]) for entry in listed] == [("deployment", False), ("oncall", True)]
    assert len(cli("intent", "list", "-A", "--writer=oncall").stdout.splitlines()) == 2
    assert cli("intent", "clear", "--all", "oncall", "-A", "-y").stdout == "oncall: 1 written, 0 unchanged, 0 failed\n"
    again = cli("intent", "clear", "--all", "oncall", "-A")
    assert again == (0, "", "No ServiceScale in any namespace has the intent oncall.\n")


def test_an_answer_covers_only_the_clusters_that_have_shown_their_services(cli, env):
    env.server.hang(20, manager="slow", verb="list")
    result = cli(*FREEZE, "--for=1h", "--context=east", "--context=slow", "--context=west", stdin="y\n")
    assert "these services in east, west? [y/N]" in result.stderr and "these services in slow? [y/N]" in result.stderr
    assert {write.manager for write in env.server.find_writes(SERVICE_SCALES)} == {"east", "west"}


def test_a_failover_that_cannot_be_read_holds_up_no_write_by_tier(cli, env):
    env.server.put(FAILOVERS, {"metadata": {"name": "bad"}, "spec": {"shed": 1}})
    assert cli(*FREEZE, "-y", "--tier=0").returncode == 0
    assert get_pins(env) == {"pay": 4}


def test_clearing_a_tier_names_a_service_that_has_left_it_and_keeps_the_intent(cli, env):
    cli(*FREEZE, "-y", "--tier=5")
    put_failover(env, active=True, incident={"tiers": {"shop/web": 0}})
    result = cli("intent", "clear", "--all", "oncall", "-A", "--tier=5", "-y")
    assert "oncall stays on services that count as other tiers: shop/web" in result.stderr
    assert get_pins(env) == {"web": 6}
