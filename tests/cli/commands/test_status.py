import json
from datetime import timedelta

import pytest

from servicescale.api import times
from servicescale.operations.status.model import ClusterObjects
from servicescale.operations.status.summary import SummaryState, summarize
from servicescale.runtime.election import CONTROLLER_LABEL
from servicescale.runtime.resources import DEPLOYMENTS, HPAS, LEASES, NODES, PODS, SCALE_SCHEDULES, SERVICE_SCALES
from tests.builders import hpa, metric
from tests.cli.builders import put_deployment, put_failover, put_scale

BASE = {"deployment": {"replicas": 4}}


def after(env, seconds):
    return times.format_time(env.clock.now() + timedelta(seconds=seconds), "seconds")


def put_lease(env, group):
    metadata = {"namespace": "kube-system", "name": f"servicescale-{group}", "labels": {CONTROLLER_LABEL: group}}
    spec = {"holderIdentity": "one", "renewTime": after(env, 0), "leaseDurationSeconds": 15}
    env.server.put(LEASES, {"metadata": metadata, "spec": spec})


def put_node(env, name, zone, ready, age=3600, changed=60):
    labels = {"topology.kubernetes.io/zone": zone}
    condition = {"type": "Ready", "status": ready, "lastTransitionTime": after(env, -changed)}
    metadata = {"name": name, "labels": labels, "creationTimestamp": after(env, -age)}
    env.server.put(NODES, {"metadata": metadata, "status": {"conditions": [condition]}})


def put_pending_pod(env, name, age=0, spec=None, **status):
    app = name.split("-")[0]
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{app}-abc", "uid": "u", "controller": True}
    metadata = {"namespace": "shop", "name": name, "labels": {"pod-template-hash": "abc"}, "ownerReferences": [owner]}
    metadata["creationTimestamp"] = after(env, -age)
    env.server.put(PODS, {"metadata": metadata, "spec": spec or {}, "status": {"phase": "Pending", **status}})


def read_status(cli):
    return json.loads(cli("status", "-ojson").stdout)


def test_a_quiet_cluster_is_ok_only_while_its_controllers_run(cli, env):
    viable = {"type": "Viable", "status": "True", "message": "it fits"}
    put_failover(env, status={"phase": "Standby", "observedGeneration": 1, "conditions": [viable]})
    put_scale(env, "pay", BASE)
    put_node(env, "a1", "a", "True")
    put_lease(env, "scale")
    put_lease(env, "failover")
    result = cli("status")
    assert result.returncode == 0 and result.stdout.startswith("Nothing needs attention.\n")
    env.advance(20)
    document = read_status(cli)
    assert document["state"] == "NeedsAttention"
    assert [item["group"] for item in document["controllers"]] == ["scale", "failover"]


def test_a_start_that_no_controller_has_seen_is_not_shown_as_standby(cli, env):
    put_failover(env, active=True, status={"phase": "Standby"})
    [item] = read_status(cli)["failovers"]
    assert (item["message"], item["needsAttention"]) == ("started, but the controller has yet to engage it", True)


def test_a_failover_says_who_started_and_holds_it_and_which_gate_fails(cli, env):
    incident = {"start": {"by": "ana", "reason": "east is down", "time": after(env, -600)}, "hold": {"by": "bo"}}
    gates = [{"name": "errors", "state": "Failing", "message": "too many"}, {"name": "latency", "state": "Passing"}]
    put_failover(env, incident=incident, status={"phase": "FailingBack", "observedGeneration": 1, "gates": gates})
    [item] = read_status(cli)["failovers"]
    assert item["notes"] == [
        "Started by ana, 10m ago: east is down",
        "Failback held by bo: no reason given",
        "Gate errors: Failing. too many",
    ]
    assert (item["needsAttention"], item["start"]["by"]) == (True, "ana")


@pytest.mark.parametrize(
    ("cause", "text", "note"),
    [
        ("Requested", "held by bo: flapping", "Failback held by bo: flapping"),
        ("Gate", "gate errors is failing: flapping", "Failback held by a gate"),
    ],
)
def test_a_hold_is_explained_once(cli, env, cause, text, note):
    is_requested = cause == "Requested"
    status = {
        "phase": "FailingBack",
        "conditions": [{"type": "Ready", "status": "False", "message": f"floors are 0% of the way back; {text}"}],
        "hold": {"cause": cause, "message": text, "since": after(env, 0)},
        "gates": [] if is_requested else [{"name": "errors", "state": "Failing", "message": "flapping"}],
    }
    put_failover(env, incident={"hold": {"by": "bo", "reason": "flapping"}} if is_requested else {}, status=status)
    page = cli("status").stdout
    assert (page.count("flapping"), page.count(note)) == (1, 1)


@pytest.mark.parametrize(("percent", "is_shown"), [(25, True), (50, False)])
def test_a_step_that_a_hold_will_not_stop_is_shown_until_it_is_taken(cli, env, percent, is_shown):
    progress = {"floorPercent": percent, "capPercent": 25, "stepTime": after(env, 0)}
    status = {"phase": "FailingBack", "activations": 1, "failback": progress}
    put_failover(env, incident={"hold": {}, "step": {"toPercent": 50, "activation": 1}}, status=status)
    assert ("A step to 50% was requested" in cli("status").stdout) is is_shown


def test_the_last_run_is_shown_if_it_fell_short(cli, env):
    run = {"startedAt": after(env, -900), "endedAt": after(env, -600), "drill": True, "abortReason": "gate errors"}
    put_failover(env, status={"phase": "Standby", "observedGeneration": 1, "run": run})
    [item] = read_status(cli)["failovers"]
    assert item["notes"] == ["Its last run ended 10m ago, and fell short.", "Ended early: gate errors"]


def test_a_service_that_has_lacked_ready_pods_for_a_minute_needs_attention(cli, env):
    for name, ready_pods, age in (("down", 0, 90), ("starting", 0, 30), ("shrinking", 6, 90)):
        condition = {"type": "Ready", "status": "False", "lastTransitionTime": after(env, -age)}
        put_scale(
            env, name, BASE, status={"desiredReplicas": 4, "readyReplicas": ready_pods, "conditions": [condition]}
        )
    listed = [(item["name"], item["message"]) for item in read_status(cli)["stuckServices"]]
    assert listed == [("down", "0 of 4 pods are ready; it has not been Ready for 1m30s")]


def test_an_intent_whose_failover_is_gone_is_an_override(cli, env):
    put_failover(env)
    put_scale(env, "pay", BASE | {"failover-east": {"minReplicas": 8}, "failover-gone": {"maxReplicas": 0}})
    assert [item["writer"] for item in read_status(cli)["overrides"]] == ["failover-gone"]


def test_overrides_are_grouped_and_stay_text(cli, env):
    frozen = {"replicas": 4, "priority": 1000, "reason": "[red]drained\x1b[2J", "expiresAt": after(env, 1800)}
    others = {
        "failover-east": {"minReplicas": 8},
        "schedule-night": {"maxReplicas": 1, "windowStart": after(env, -60)},
        "surge-node": {"minReplicas": 5},
        "old": {"replicas": 1, "expiresAt": after(env, -1)},
    }
    put_failover(env)
    put_scale(env, "pay", BASE | others | {"oncall": frozen})
    put_scale(env, "web", BASE | {"oncall": frozen | {"replicas": 7}, "launch": {"minReplicas": 9}}, suspend=True)
    overrides = read_status(cli)["overrides"]
    assert [(item["subject"], len(item["services"])) for item in overrides] == [
        ("Intent oncall", 2),
        ("Intent launch", 1),
        ("spec.suspend", 1),
    ]
    page = cli("status").stdout
    assert "[red]drained\\x1b[2J" in page and "(in 30m)" in page and "never expires" in page
    assert "shop/pay (exactly 4), shop/web (exactly 7)" in page


def test_an_hpa_at_its_maximum_is_shown_with_what_it_would_ask_for(cli, env):
    busy = metric("Resource", "averageUtilization", 50, 100)
    put_scale(env, "web", BASE, status={"readyReplicas": 10})
    env.server.put(HPAS, hpa(10, busy))
    env.server.put(HPAS, hpa(10, busy, name="calm", desired=9))
    env.server.put(HPAS, hpa(3, name="ungoverned", kind="Deployment"))
    listed = [(item["name"], item["wantedReplicas"]) for item in read_status(cli)["autoscalers"]]
    assert listed == [("ungoverned", None), ("web", 20)]


def test_a_schedule_is_shown_while_it_is_open_and_its_crd_may_be_missing(cli, env):
    windows = [{"start": "0 20 * * *", "end": "0 7 * * *", "maxReplicas": 5}]
    for name, is_open in (("night", True), ("noon", False)):
        status = {"open": is_open, "conditions": [{"type": "Ready", "status": "True"}]}
        env.server.put(SCALE_SCHEDULES, {"metadata": {"name": name}, "spec": {"windows": windows}, "status": status})
    env.server.put(SCALE_SCHEDULES, {"metadata": {"name": "unseen"}, "spec": {"windows": windows}})
    document = read_status(cli)
    listed = [(item["name"], item["needsAttention"]) for item in document["schedules"]]
    assert listed == [("night", False), ("unseen", True)]
    assert [item["group"] for item in document["controllers"]] == ["schedule"]
    env.server.stop_serving(SCALE_SCHEDULES)
    document = read_status(cli)
    assert (document["state"], document["schedules"]) == ("OK", [])


def test_a_zone_is_lost_when_no_node_of_it_is_ready(cli, env):
    put_node(env, "a1", "a", "Unknown")
    put_node(env, "b1", "b", "False")
    put_node(env, "b2", "b", "True")
    put_node(env, "c1", "c", "False", age=30, changed=30)
    put_node(env, "d1", "d", "False", age=600, changed=600)
    assert [(item["subject"], item["reason"]) for item in read_status(cli)["zones"]] == [
        ("Zone a", "ZoneLost"),
        ("Zone b", "NodesNotReady"),
        ("Zone d", "ZoneLost"),
        ("New nodes", "NodesStarting"),
    ]


def test_waiting_pods_are_grouped_by_workload_with_their_cause(cli, env):
    unschedulable = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no cpu"}
    put_pending_pod(env, "pay-1", conditions=[unschedulable])
    put_pending_pod(env, "pay-2", conditions=[unschedulable])
    pulling = {"state": {"waiting": {"reason": "ImagePullBackOff", "message": "no image"}}}
    put_pending_pod(env, "web-1", spec={"nodeName": "a1"}, containerStatuses=[pulling])
    put_pending_pod(env, "new-1", spec={"nodeName": "a1"})
    put_deployment(env, "geo", 3)
    refused = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": "exceeded quota"}
    env.server.edit(DEPLOYMENTS, "shop/geo", {"status": {"conditions": [refused]}})
    assert [(item["subject"], item["pods"], item["notes"]) for item in read_status(cli)["waitingPods"]] == [
        ("Deployment shop/geo", None, ["exceeded quota"]),
        ("Deployment shop/pay", 2, ["no cpu"]),
        ("Deployment shop/web", 1, ["no image"]),
    ]


def test_a_forbidden_kind_is_unknown_and_the_rest_is_still_shown(cli, env):
    put_failover(env, active=True, status={"phase": "Active"})
    env.server.fail(403, "nodes is forbidden", resource=NODES, times=None)
    result = cli("status")
    assert result.returncode == 1 and result.stdout.startswith("Unknown: ")
    assert "? cannot list nodes: nodes is forbidden" in result.stdout and "! Failover east: Active" in result.stdout
    document = read_status(cli)
    assert (document["state"], document["zones"], document["overrides"]) == ("Unknown", None, [])


@pytest.mark.parametrize("code", [0, 401, 403])
def test_a_cluster_that_cannot_be_asked_has_an_error_and_no_result(cli, env, code):
    env.server.fail(code, manager="west", times=None)
    result = cli("status", "--context=east", "--context=west", "-ojson")
    east, west = json.loads(result.stdout)["clusters"]
    assert (result.returncode, east["result"]["state"], west["result"]) == (1, "OK", None)
    assert west["error"] and "error: [west] " in result.stderr
    page = cli("status", "--context=east", "--context=west").stdout
    assert [line for line in page.splitlines() if "west" in line] == [
        "[west] Unknown: this cluster could not be asked."
    ]


def test_what_is_unreadable_or_unread_is_never_ok(cli, env):
    env.server.put(SERVICE_SCALES, {"metadata": {"namespace": "shop", "name": "bad"}, "spec": {}})
    document = read_status(cli)
    assert document["state"] == "Unknown" and "shop/bad" in document["errors"][0]["message"]
    assert summarize(ClusterObjects({}), env.clock.now()).state is SummaryState.UNKNOWN
