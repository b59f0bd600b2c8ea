"""Who may do what: the controllers' accounts, people's roles, and each writer's own intent."""

import json
from dataclasses import replace

import pytest

from e2e.harness import manifests
from e2e.harness.access import may, missing_permissions
from e2e.harness.chart import SERVICE_ACCOUNTS, kubeconfig_of
from e2e.harness.cluster import ClusterClient
from e2e.harness.waiting import eventually
from servicescale.api.keys import Key
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import CONFIG_MAPS, DEPLOYMENTS, SERVICE_SCALES, Resource

RBAC = "rbac.authorization.k8s.io"
ROLES, BINDINGS = Resource(f"{RBAC}/v1", "Role", "roles"), Resource(f"{RBAC}/v1", "RoleBinding", "rolebindings")
ONE, TWO = {"minReplicas": 1}, {"minReplicas": 2}
ABSENT_OWNER = {"apiVersion": "v1", "kind": "ConfigMap", "name": "absent", "uid": "absent"}


def bind(ns, account, kind, role):
    ns.cluster.create(SERVICE_ACCOUNTS, {"metadata": {"name": account, "namespace": ns.namespace}})
    binding = {
        "metadata": {"name": account, "namespace": ns.namespace},
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": account}],
    }
    ns.cluster.create(BINDINGS, binding)
    return f"system:serviceaccount:{ns.namespace}:{account}"


def refusal(call, *arguments):
    """Why the call is forbidden, or nothing if it goes through."""
    try:
        call(*arguments)
    except ApiError as error:
        if error.status != 403:
            raise
        return error.message
    return ""


class Writer(ClusterClient):
    """May edit ServiceScales, and has the verb `write` on the intents `names`."""

    def __init__(self, ns, names, directory, verbs=("*",)):
        rules = [
            {"apiGroups": ["servicescale.io"], "resources": ["servicescales", "servicescales/scale"], "verbs": verbs},
            {"apiGroups": ["servicescale.io"], "resources": ["intents"], "resourceNames": names, "verbs": ["write"]},
        ]
        ns.cluster.create(ROLES, {"metadata": {"name": "writer", "namespace": ns.namespace}, "rules": rules})
        bind(ns, "writer", "Role", "writer")
        self.key = Key(ns.namespace, "web")
        super().__init__(kubeconfig_of(ns.cluster, Key(ns.namespace, "writer"), directory), None, directory)

    def __enter__(self):
        super().__enter__()
        # Roles and policies both take a moment to load.
        eventually(lambda: "named probe" in self.tries({"spec": {"intents": {"probe": ONE}}}, dry_run=True))
        return self

    def tries(self, patch, subresource="", dry_run=False):
        api = replace(self.api, dry_run=dry_run)
        return refusal(self.run, api.merge_patch(SERVICE_SCALES, self.key, patch, subresource))

    def writes(self, intents):
        return self.tries({"spec": {"intents": intents}})


@pytest.fixture
def web(shared_operator, bare_ns):
    """A namespace with the ServiceScale `web`. It has no target, so no controller edits it."""
    scale = manifests.service_scale("web", {"b": ONE, "autoscaler": {"replicas": 1}}, {"team": "pay"}, tier=3)
    scale["metadata"]["annotations"] = {"servicescale.io/deployment-generation": "uid/1"}
    bare_ns.apply(scale)
    return bare_ns


def test_a_writer_changes_its_own_intent_and_no_other(web, tmp_path):
    with Writer(web, ["a"], tmp_path) as writer:
        assert [writer.writes({"a": intent}) for intent in (ONE, TWO, None, ONE)] == [""] * 4
        for intents in ({"b": TWO}, {"b": None}, {"b": {"priority": 9}}, {"a": TWO, "b": TWO}):
            assert "intents.servicescale.io named b" in writer.writes(intents)
        assert "named a-2" in writer.writes({"a-2": ONE})
        assert "named failover" in writer.writes({"failover-east": ONE})
        assert "needs the verb write" in writer.writes(None), "wiping the map"
        assert writer.writes({"a": TWO, "b": ONE}) == "", "an intent that it repeats is not changed"
        eventually(lambda: "named autoscaler" in writer.tries({"spec": {"replicas": 5}}, "scale", dry_run=True))
    assert web.intents("web") == {"a": TWO, "b": ONE, "autoscaler": {"replicas": 1}}


def test_whatever_bears_on_all_intents_needs_write_on_all(web, tmp_path):
    with Writer(web, ["a"], tmp_path) as writer:
        for patch in [
            {"spec": {"tier": 0}},
            {"spec": {"tier": None}},
            {"spec": {"suspend": True}},
            {"spec": {"failoverMaxReplicas": 0}},
            {"spec": {"dependsOn": ["geo"]}},
            {"spec": {"peakReplicas": 1000}},
            {"metadata": {"labels": {"team": "other"}}},
            {"metadata": {"labels": None}},
            {"metadata": {"annotations": {"servicescale.io/deployment-generation": "uid/2"}}},
            {"metadata": {"annotations": {"servicescale.io/surge": "true"}}},
            {"metadata": {"annotations": None}},
            {"metadata": {"ownerReferences": [ABSENT_OWNER]}},
            {"metadata": {"finalizers": ["example.com/keep"]}},
        ]:
            assert "needs the verb write on all intents" in writer.tries(patch), patch
        assert writer.tries({"metadata": {"annotations": {"servicescale.io/trace": "2/x", "note": "mine"}}}) == ""

        def creates(name, intents, **spec):
            manifest = manifests.service_scale(name, intents, **spec)
            manifest["metadata"]["namespace"] = web.namespace
            return refusal(writer.create, SERVICE_SCALES, manifest)

        assert "named b" in creates("new", {"b": ONE})
        assert "spec.tier" in creates("new", {"a": ONE}, tier=0)
        assert creates("new", {"a": ONE}) == ""


def test_owners_are_the_garbage_collectors_to_change_and_not_a_writers(web, tmp_path):
    parent = web.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "parent"}})
    owner = ABSENT_OWNER | {"name": "parent", "uid": parent["metadata"]["uid"]}
    web.patch(SERVICE_SCALES, "web", {"metadata": {"ownerReferences": [owner]}})
    with Writer(web, ["a"], tmp_path, verbs=["get", "patch"]) as writer:
        for owners in ([ABSENT_OWNER], [owner | {"name": "absent"}], None):
            assert "changing ownerReferences needs" in writer.tries({"metadata": {"ownerReferences": owners}})
        assert writer.writes({"a": ONE}) == ""
    web.delete(CONFIG_MAPS, "parent", propagationPolicy="Orphan")
    eventually(lambda: "ownerReferences" not in web.get(SERVICE_SCALES, "web")["metadata"])
    web.delete(SERVICE_SCALES, "web", propagationPolicy="Foreground")
    eventually(lambda: web.get(SERVICE_SCALES, "web") is None)


def test_families_of_intents_and_many_at_once(web, tmp_path):
    own = [f"key-{index}" for index in range(17)]
    with Writer(web, ["failover", "surge", "autoscaler", *own], tmp_path) as writer:
        families = [f"{family}-{index}" for family in ("failover", "surge") for index in range(15)]
        assert [writer.writes(dict.fromkeys(families, intent)) for intent in (ONE, None)] == ["", ""]
        assert "more than 16 intents" in writer.writes(dict.fromkeys(own, ONE))
        assert "named z" in writer.writes(dict.fromkeys([*own[:15], "z"], ONE))
        assert writer.writes(dict.fromkeys(own[:16], ONE)) == ""
        assert writer.tries({"spec": {"replicas": 5}}, "scale") == ""
    assert web.intents("web")["autoscaler"] == {"replicas": 5}


def test_the_failover_account_writes_its_intents_and_no_workload(web, shared_operator, tmp_path):
    web.apply(manifests.deployment("api", 0))
    kubeconfig = kubeconfig_of(web.cluster, shared_operator.release.key("failover"), tmp_path)
    api, scale = Key(web.namespace, "api"), Key(web.namespace, "web")
    with ClusterClient(kubeconfig, None, tmp_path) as failover:
        for subresource in ("", "scale"):
            assert "forbidden" in refusal(
                failover.merge_patch, DEPLOYMENTS, api, {"spec": {"replicas": 1}}, subresource
            )
        logged = [json.dumps(refusal(failover.merge_patch, DEPLOYMENTS, api, {}, "scale"))]
        lacking = (shared_operator.release.user("failover"), "patch", "deployments.apps/scale", *api)
        assert missing_permissions(web.cluster, logged) == [lacking], "in a controller's log, this fails a test"
        assert not refusal(failover.merge_patch, SERVICE_SCALES, scale, {"spec": {"intents": {"failover-east": ONE}}})
        assert "named b" in refusal(failover.merge_patch, SERVICE_SCALES, scale, {"spec": {"intents": {"b": None}}})


@pytest.mark.parametrize("group", ["scale", "deployment", "failover"])
def test_an_account_holds_only_its_own_lease_and_deletes_no_workload(cluster, shared_operator, group):
    user, namespace = shared_operator.release.user(group), shared_operator.lease_namespace
    leases = [f"servicescale-{each}" for each in ("scale", "deployment", "failover")]
    held = [name for name in leases if may(cluster, user, "update", "leases.coordination.k8s.io", namespace, name)]
    assert held == [f"servicescale-{group}"]
    for verb, resource in [("delete", "deployments.apps"), ("delete", "pods"), ("get", "secrets")]:
        assert not may(cluster, user, verb, resource, namespace)


def test_the_roles_aggregate_to_view_edit_and_admin(shared_operator, bare_ns):
    users = {role: bind(bare_ns, role, "ClusterRole", role) for role in ("view", "edit", "admin")}

    def who_may(verb, resource):
        return [role for role, user in users.items() if may(bare_ns.cluster, user, verb, resource, bare_ns.namespace)]

    eventually(lambda: who_may("list", "servicescales.servicescale.io") == ["view", "edit", "admin"])
    eventually(lambda: who_may("patch", "servicedeployments.servicescale.io/scale") == ["edit", "admin"])
    eventually(lambda: who_may("write", "intents.servicescale.io") == ["admin"])
    assert who_may("patch", "servicescales.servicescale.io/status") == []
    assert who_may("patch", "failovers.servicescale.io") == []
    assert who_may("create", "federatedservices.servicescale.io") == []
