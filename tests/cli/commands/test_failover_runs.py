import json

import pytest

from servicescale.runtime.resources import FAILOVER_RUNS, FAILOVERS
from tests.cli.builders import put_failover

MARKUP = "<b>[x](http://a)|\x1b[31m\n# *y*"
TIME = "2027-01-05T10:00:00Z"
LATER = "2027-01-06T10:00:00Z"


def get_incident(env):
    return env.server.get(FAILOVERS, "east")["spec"]["incident"]


def put_run(env, number, verdict):
    spec = {"failover": "east", "number": number, "startedAt": TIME, "startedBy": MARKUP, "reason": MARKUP}
    status = {
        "verdict": verdict,
        "conditions": [{"type": "Ready", "status": "False", "message": MARKUP}],
        "holds": [{"cause": "Requested", "message": MARKUP, "since": TIME}],
        "blocked": [{"service": "shop/pay", "reason": MARKUP, "since": TIME}],
    }
    env.server.put(FAILOVER_RUNS, {"metadata": {"name": f"east-{number}"}, "spec": spec, "status": status})


def test_hold_step_and_resume_edit_the_incident(cli, env):
    put_failover(env)
    assert "a hold lasts for one activation" in cli("failover", "hold", "east").stderr
    cli("failover", "start", "east", "--yes", "--no-wait", "--reason", "outage")
    cli("failover", "start", "east", "--yes", "--no-wait", "--percent", "0=300")
    assert get_incident(env)["start"]["reason"] == "outage"
    assert "is not failing back" in cli("failover", "step", "east").stderr
    assert cli("failover", "hold", "east", "--reason", "x" * 513).returncode == 2

    status = {"phase": "FailingBack", "failback": {"floorPercent": 25, "capPercent": 25, "stepTime": TIME}}
    env.server.edit(FAILOVERS, "east", {"spec": {"active": False}, "status": status})
    for _ in range(2):
        assert cli("failover", "step", "east", "--no-wait", "--reason", "looks fine").returncode == 0
        assert (get_incident(env)["step"]["toPercent"], get_incident(env)["hold"]["reason"]) == (50, "looks fine")
    cli("failover", "hold", "east", "--reason", "errors")
    assert "step" not in get_incident(env)
    assert ": errors" in cli("failover", "status", "east").stdout
    cli("failover", "resume", "east")
    assert get_incident(env).keys() == {"start", "percent", "resume"}

    env.server.edit(FAILOVERS, "east", {"spec": {"incident": {"abortReason": "a gate fails"}}})
    assert "may go 100% of the way back" in cli("failover", "step", "east", "--no-wait").stderr


def test_runs_are_listed_and_reported_without_their_failover(cli, env):
    assert "there is no Failover east" in cli("failover", "history", "east").stderr
    put_run(env, 10, "Failed")
    put_run(env, 9, "Passed")
    items = json.loads(cli("failover", "history", "east", "-o", "json").stdout)["items"]
    assert [(item["number"], item["verdict"]) for item in items] == [(9, "Passed"), (10, "Failed")]
    latest = cli("failover", "report", "east", "-o", "json")
    assert (latest.returncode, json.loads(latest.stdout)) == (1, items[1])
    assert cli("failover", "report", "east", "--run", "9").returncode == 0
    assert "has no run 3" in cli("failover", "report", "east", "--run", "3").stderr
    env.server.stop_serving(FAILOVER_RUNS)
    assert "lacks the CRD for FailoverRuns" in cli("failover", "report", "east").stderr


@pytest.mark.parametrize(
    "failover",
    [
        {"active": True, "status": {"phase": "Standby", "run": {"startedAt": TIME, "endedAt": TIME}}},
        {"status": {"phase": "Standby", "run": {"startedAt": LATER, "endedAt": LATER}}},
    ],
    ids=["not engaged yet", "never written"],
)
def test_an_earlier_run_does_not_pass_for_the_latest(cli, env, failover):
    put_run(env, 1, "Passed")
    put_failover(env, **failover)
    latest = cli("failover", "report", "east", "-o", "json")
    assert (latest.returncode, latest.stdout) == (1, "") and "is not on record" in latest.stderr
    assert cli("failover", "report", "east", "--run", "1").returncode == 0


def test_a_report_names_its_cluster_and_a_controller_that_was_late_to_engage(cli, env):
    put_run(env, 1, "Passed")
    events = [{"type": "StartRequested", "time": "2027-01-05T09:40:00Z"}]
    env.server.edit(FAILOVER_RUNS, "east-1", {"status": {"events": events}})
    page = cli("failover", "report", "east").stdout
    assert (
        "Cluster: https://fake.invalid\n" in page
        and "Fell short: The controller engaged 20m after it was asked to" in page
    )


@pytest.mark.parametrize(
    ("arguments", "expected", "forbidden"),
    [
        (["history"], r"<b>[x](http://a)|\x1b[31m\n# *y*", ["\x1b", "\n# "]),
        (["report"], r"<b>[x](http://a)|\x1b[31m\n# *y*", ["\x1b", "\n# "]),
        (["report", "-o", "html"], "&lt;b&gt;[x]", ["<b>", "\x1b", "<script", "src=", "href="]),
        (["report", "-o", "markdown"], r"\<b\>\[x\](http\://a)\|\\x1b\[31m\\n\# \*y\*", ["<b>", "\x1b", "\n# "]),
    ],
)
def test_users_text_stays_text(cli, env, arguments, expected, forbidden):
    put_run(env, 1, "Passed")
    printed = cli("failover", *arguments, "east").stdout
    assert expected in printed
    assert [text for text in forbidden if text in printed] == []
