import json

import pytest

from servicescale.failover.planning import simulations
from servicescale.runtime.resources import FAILOVERS, PODS
from tests.cli.builders import put_failover, put_scale
from tests.failover.builders import budget, manifests, node
from tests.failover.planning.test_oneshot import NAMESPACE, service
from tests.failover.simulated_cluster import put_all


def get_spec(env):
    return env.server.get(FAILOVERS, "east")["spec"]


def test_a_wait_says_so_when_no_controller_answers(cli, env):
    put_failover(env)
    result = cli("failover", "start", "east", "--yes", "--timeout", "6s")
    assert result.returncode == 1
    assert "no failover controller has answered" in result.stderr and "is not Active yet" in result.stderr


def test_a_wait_without_a_timeout_gives_up_when_no_controller_holds_the_lease(cli, env):
    put_failover(env)
    result = cli("failover", "start", "east", "--yes")
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("error: no failover controller has answered")
    assert 30 < env.clock.monotonic() < 31
    assert get_spec(env)["active"] is True


@pytest.mark.parametrize(("blocked", "code"), [(0, 0), (1, 1)])
def test_a_wait_outlasts_a_restart_of_the_api_server(cli, env, blocked, code):
    put_failover(env)
    status = {"phase": "Active", "observedGeneration": 2, "blockedCount": blocked}
    env.loop.call_later(1, lambda: env.server.fail(503, verb="get", times=9))
    env.loop.call_later(20, env.server.edit, FAILOVERS, "east", {"status": status})
    result = cli("failover", "start", "east", "--yes")
    assert (result.returncode, result.stderr.count("still trying")) == (code, 1)
    assert result.stdout.startswith("Failover east: Active")
    assert ("but 1 service is blocked" in result.stderr) == bool(blocked)


def test_a_start_is_repeated_after_another_write_and_keeps_that_write(cli, env):
    put_failover(env)
    other_write = {"spec": {"active": True, "incident": {"percent": {"1": 150}}}}
    env.server.before(lambda _: env.server.edit(FAILOVERS, "east", other_write), verb="patch")
    assert cli("failover", "start", "east", "--percent", "0=300", "--yes", "--no-wait").returncode == 0
    incident = get_spec(env)["incident"]
    assert incident.pop("start").keys() == {"by", "time"}
    assert incident == {"percent": {"0": 300, "1": 150}}


def test_a_change_after_the_preview_cancels_the_start(cli, env):
    put_failover(env)
    other_write = {"spec": {"shed": [{"tiers": [4, 5], "keepPercent": 0}]}}
    env.server.before(lambda _: env.server.edit(FAILOVERS, "east", other_write), verb="patch")
    result = cli("failover", "start", "east", stdin="y\n")
    assert result.returncode == 1 and "was changed while you decided" in result.stderr
    assert "active" not in get_spec(env)


def test_one_failing_cluster_holds_up_no_other_and_the_question_is_asked_once(cli, env):
    put_failover(env)
    put_scale(env, "pay", {"deployment": {"replicas": 2}}, tier=0)
    env.server.fail(401, manager="down", times=None)
    result = cli("failover", "start", "east", "--context=down", "--context=up", "--no-wait", "-ojson", stdin="y\n")
    down, up = json.loads(result.stdout)["clusters"]
    assert (result.returncode, down["result"], up["error"]) == (1, None, None)
    assert "credentials" in down["error"] and up["result"]["spec"]["active"] is True
    assert "[up] Failover east will touch 1 service." in result.stderr
    assert result.stderr.count("Start Failover east in up? [y/N]") == 1


@pytest.mark.parametrize(("percent", "pace"), [(25, "by 25% every 30s"), (100, "in one step")])
def test_stop_says_at_what_pace_it_fails_back(cli, env, percent, pace):
    put_failover(env)
    env.server.edit(FAILOVERS, "east", {"spec": {"active": True, "failback": {"stepPercent": percent}}})
    assert f"it fails back {pace}." in cli("failover", "stop", "east", "--no-wait").stderr


def test_status_gives_the_verdicts_message_as_a_sentence(cli, env):
    put_failover(env)
    viable = {"type": "Viable", "status": "False", "message": "no room for shop/PAY"}
    env.server.edit(FAILOVERS, "east", {"status": {"conditions": [viable]}})
    assert "Viable: False. No room for shop/PAY" in cli("failover", "status", "east").stdout


def test_stopping_a_failover_that_never_started_writes_nothing(cli, env):
    put_failover(env)
    assert cli("failover", "stop", "east") == (0, "", "Failover east is not engaged.\n")
    assert env.server.find_writes() == []


def put_fleet(env):
    """Doubling `pay` takes one pod of `low`. A drill sheds three, which is below the budget."""
    parts = [NAMESPACE, node("n", 7), service("pay", 0, "nn"), service("low", 3, "nnnn"), budget(minAvailable=2)]
    put_all(env.server, manifests(*parts))


@pytest.mark.parametrize(("flags", "left"), [((), 3), (("--drill",), 1)])
def test_the_preview_is_the_plan_of_what_will_be_done(cli, env, monkeypatch, flags, left):
    monkeypatch.setattr(simulations, "_MAX_SIMULATIONS", 2)
    put_fleet(env)
    plan = cli("failover", "plan", "east", *flags).stdout
    preview = cli("failover", "start", "east", *flags, stdin="n\n").stderr
    for text in (plan, preview):
        assert f"It adds 2 pods, sheds {4 - left}," in text and f"shop/low 4->{left}" in text
        assert ("PodDisruptionBudget shop/budget asks for 2" in text) == (left < 2)


def test_a_drill_is_planned_for_its_namespaces(cli, env):
    put_fleet(env)
    assert json.loads(cli("failover", "plan", "east", "--drill", "-n", "other", "-ojson").stdout)["services"] == []


@pytest.mark.parametrize(("status", "warning"), [(403, "cannot plan"), (None, "the plan took more than 10 s")])
def test_a_start_goes_ahead_when_there_is_no_plan(cli, env, status, warning):
    put_fleet(env)
    if status:
        env.server.fail(status, resource=PODS, times=None)
    else:
        env.server.hang(resource=PODS, times=None)
    result = cli("failover", "start", "east", "--no-wait", stdin="y\n")
    assert warning in result.stderr and "That is the most that may be shed" in result.stderr
    assert result.returncode == 0 and get_spec(env)["active"] is True


def test_a_real_start_with_yes_does_not_wait_for_the_planner(cli, env):
    put_fleet(env)
    env.server.hang(resource=PODS, times=None)
    assert cli("failover", "start", "east", "--yes", "--no-wait").returncode == 0
    assert env.clock.monotonic() < 1


def test_every_context_is_used_or_refused(cli, env):
    put_failover(env, active=True)
    put_scale(env, "pay", {}, tier=0)
    result = cli("failover", "exempt", "east", "shop/pay", "--context=a", "--context=b", "-ojson")
    exempt = [entry["result"]["spec"]["incident"]["exempt"] for entry in json.loads(result.stdout)["clusters"]]
    assert exempt == [["shop/pay"]] * 2
    assert cli("failover", "plan", "east", "-f-", "--context=a", "--context=b").stderr.startswith("error: -f plans")
    assert cli("wait", "pay", "--context=a", "--context=b").returncode == 2


@pytest.mark.parametrize(
    ("cores", "pod", "verdict", "line"),
    [
        (4, {}, "Viable", "Failover east is viable."),
        (3, {}, "NotViable", "Blocker: shop/pay: 1 of its pods would find no node"),
        (4, {"resourceClaims": [{"name": "gpu"}]}, "Unknown", "Unknown: shop/pay: no node can be promised"),
    ],
)
def test_only_a_viable_plan_exits_0(offline_cli, cores, pod, verdict, line):
    files = json.dumps(manifests(node("n", cores), service("pay", 0, "nn", pod=pod)))
    as_json = offline_cli("failover", "plan", "east", "-f-", "-ojson", stdin=files)
    as_text = offline_cli("failover", "plan", "east", "-f-", stdin=files)
    plan = json.loads(as_json.stdout)
    assert (plan["verdict"], plan["viable"]) == (verdict, verdict == "Viable")
    assert as_json.returncode == as_text.returncode == (0 if verdict == "Viable" else 1)
    assert line in as_text.stdout and ("not viable" in as_text.stdout + as_text.stderr) == (verdict == "NotViable")
