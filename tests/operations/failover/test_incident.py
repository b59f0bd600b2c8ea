import json

import pytest

from servicescale.api.errors import InputError, UserError
from servicescale.handover.applied import LAST_APPLIED
from servicescale.operations.failover import incident
from tests.operations.failover.builders import NOW, failover

OLD = {"percent": {"0": 300}, "exempt": ["shop/geo"]}
DRILL = {"namespaces": ["shop"], "shedding": "All", "until": "2027-01-05T10:30:00Z"}

request = incident.IncidentRequest.parse


@pytest.mark.parametrize(
    ("before", "asked", "after"),
    [
        (failover(), request(), {}),
        (failover(incident=OLD | DRILL), request(["1=150"]), {"percent": {"1": 150}}),
        (failover("Active", active=True, incident=OLD), request(), OLD),
        (failover("Standby", active=True, incident=OLD), request(), OLD),
        (
            failover("Active", active=True, incident=OLD),
            request(["1=150%,5=10"], ["a/b"]),
            {"percent": {"0": 300, "1": 150, "5": 10}, "exempt": ["a/b", "shop/geo"]},
        ),
        (failover("FailingBack", incident=OLD | {"until": "2027-01-05T09:00:00Z"}), request(), OLD),
        (failover(), request(drill=True, namespaces=["shop"]), DRILL),
        (
            failover("Active", active=True, incident=DRILL),
            request(drill=True, lifetime="1h"),
            DRILL | {"until": "2027-01-05T11:00:00Z"},
        ),
        pytest.param(failover("Active", active=True, incident=DRILL), request(), {}, id="an outage during a drill"),
    ],
)
def test_the_incident_that_start_writes(before, asked, after):
    started = incident.build_started_failover(before, asked, NOW)
    assert (started.spec.active, started.incident.dump()) == (True, after)


def test_a_drill_never_replaces_a_real_failover():
    with pytest.raises(UserError, match="for real"):
        incident.build_started_failover(failover("Active", active=True), request(drill=True), NOW)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"namespaces": ["shop"]}, "--drill"),
        ({"lifetime": "5m"}, "--drill"),
        ({"drill": True, "lifetime": "soon"}, "--for"),
        ({"exempt": ["geo"]}, "NAMESPACE/NAME"),
        *(({"percent": [text]}, "--percent") for text in ("6=100", "0", "0=-1", "0=10001", "0=1.5")),
    ],
)
def test_bad_flags_are_refused(flags, cause):
    with pytest.raises(InputError, match=cause):
        request(**flags)


def managed(manager, operation, field="active"):
    return {"managedFields": [{"manager": manager, "operation": operation, "fieldsV1": {"f:spec": {f"f:{field}": {}}}}]}


@pytest.mark.parametrize(
    ("metadata", "is_in_git"),
    [
        ({"annotations": {LAST_APPLIED: json.dumps({"spec": {"active": False}})}}, True),
        ({"annotations": {LAST_APPLIED: json.dumps({"spec": {"shed": []}})}}, False),
        *(({"annotations": {LAST_APPLIED: text}}, False) for text in ("{", "[]", '{"spec": "active"}')),
        (managed("kustomize-controller", "Apply"), True),
        (managed("kustomize-controller", "Apply", "incident"), True),
        (managed("kustomize-controller", "Apply", "shed"), False),
        (managed("helm", "Update"), True),
        (managed("kubectl-patch", "Update"), False),
    ],
)
def test_a_switch_that_is_kept_in_git_is_noticed(metadata, is_in_git):
    assert bool(incident.describe_activation_in_git({"metadata": metadata})) == is_in_git
