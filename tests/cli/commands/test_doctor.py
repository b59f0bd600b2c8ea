import json

import pytest

from servicescale.api import times
from servicescale.runtime.election import CONTROLLER_LABEL
from servicescale.runtime.resources import (
    DAEMON_SETS,
    HPAS,
    LEASES,
    LIMIT_RANGES,
    MEMBER_CLUSTERS,
    REPLICA_SETS,
    RESOURCE_QUOTAS,
    SCALE_SCHEDULES,
)
from tests.cli.builders import put_scale


def run_doctor(cli):
    result = cli("doctor", "-n", "shop", "-o", "json")
    findings = json.loads(result.stdout)["findings"]
    assert result.returncode == bool(findings)
    return {finding["reason"]: finding for finding in findings}


@pytest.fixture(autouse=True)
def _scale_leader(env):
    spec = {"holderIdentity": "a", "renewTime": times.format_time(env.clock.now()), "leaseDurationSeconds": 15}
    env.server.put(LEASES, {"metadata": {"name": "scale", "labels": {CONTROLLER_LABEL: "scale"}}, "spec": spec})


def test_what_it_may_not_read_is_a_finding_and_stops_no_other_check(cli, env):
    put_scale(env, "web", {"deployment": {"replicas": 1}, "failover-gone": {"maxReplicas": 5}})
    env.server.fail(403, resource=REPLICA_SETS, times=None)
    assert run_doctor(cli).keys() == {"MissingPermission", "OrphanedFailoverIntent"}


def test_a_schedule_with_no_controller_and_the_intent_of_a_deleted_one_are_findings(cli, env):
    scheduled = {"maxReplicas": 5, "windowStart": "2030-01-01T00:00:00Z"}
    put_scale(env, "web", {"schedule-gone": scheduled, "schedule-night.2": scheduled})
    windows = [{"start": "0 20 * * *", "end": "0 7 * * *", "maxReplicas": 5}]
    env.server.put(SCALE_SCHEDULES, {"metadata": {"name": "night"}, "spec": {"windows": windows}})
    findings = run_doctor(cli)
    assert findings["MissingLeader"]["subject"] == "The schedule controller"
    assert "ScaleSchedule gone is gone" in findings["OrphanedScheduleIntent"]["problem"]


@pytest.mark.parametrize(
    ("resource", "spec"),
    [
        (LIMIT_RANGES, {"limits": [{"type": "Container", "max": {"memory": "many"}}]}),
        (RESOURCE_QUOTAS, {"hard": {"pods": "many"}}),
        (DAEMON_SETS, {"template": {"spec": {"containers": [{"resources": {"requests": {"cpu": "many"}}}]}}}),
        (HPAS, {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": "x"}),
    ],
)
def test_an_object_that_only_the_planner_or_the_vertical_scaler_skips_is_named(cli, env, resource, spec):
    env.server.put(resource, {"metadata": {"name": "odd", "namespace": "shop"}, "spec": spec})
    assert run_doctor(cli)["UnreadableObject"]["subject"] == f"{resource.kind} shop/odd"


def test_an_expired_intent_is_no_finding(cli, env):
    put_scale(env, "web", {"failover-gone": {"maxReplicas": 5, "expiresAt": "2001-01-01T00:00:00Z"}})
    assert run_doctor(cli) == {}


@pytest.mark.parametrize(
    ("reason", "problem", "fix"),
    [
        ("ForeignWrites", "overwritten 2 times, last by a; b", "adopt Deployment/web -n shop --emit DIR"),
        ("MultipleAutoscalers", "several HorizontalPodAutoscalers", "put their metrics in one HPA"),
        ("FromANewerVersion", "any; words", "kubectl describe servicescale web -n shop"),
    ],
)
def test_the_fix_for_a_contest_follows_its_reason(cli, env, reason, problem, fix):
    status = {
        "conditions": [{"type": "Contested", "status": "True", "reason": reason, "message": "any; words"}],
        "foreignWrites": {"count": 2, "manager": "a; b", "time": "2030-01-01T00:00:00Z"},
    }
    put_scale(env, "web", {}, status=status)
    finding = run_doctor(cli)["Contested"]
    assert problem in finding["problem"] and fix in finding["fix"]


def test_a_drain_that_flux_will_undo_is_a_finding(cli, env):
    flux = {"manager": "kustomize-controller", "operation": "Apply", "fieldsV1": {"f:spec": {}}}
    drain = {"manager": "kubectl-patch", "operation": "Update", "fieldsV1": {"f:spec": {"f:drain": {}}}}
    spec = {"kubeconfigSecretRef": {"namespace": "hub", "name": "west"}, "drain": True}
    env.server.put(MEMBER_CLUSTERS, {"metadata": {"name": "west", "managedFields": [flux, drain]}, "spec": spec})
    findings = json.loads(cli("doctor", "-o", "json").stdout)["findings"]
    assert [finding["subject"] for finding in findings if finding["reason"] == "UndoneByFlux"] == ["MemberCluster west"]
