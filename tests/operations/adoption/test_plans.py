from pathlib import Path

import pytest
import yaml

from servicescale.api.deployment import ServiceDeployment
from servicescale.api.keys import Key
from servicescale.api.meta import BASELINE_REPLICAS, PROTECTED, WRITTEN_REPLICAS
from servicescale.api.scale import Intent, ServiceScale
from servicescale.handover.adoption_plan import (
    AdoptionPlan,
    AdoptOptions,
    SkipError,
    compute_autoscaler_seed,
    plan_adoption,
)
from servicescale.handover.annotations import HANDOVER
from servicescale.handover.related import RelatedObjects
from servicescale.handover.scalers import Scaler
from servicescale.operations.adoption import files
from servicescale.operations.adoption.release_plan import ReleasePlan
from servicescale.runtime.resources import DEPLOYMENTS, HPAS, SCALED_OBJECTS
from servicescale.workloads.custom_kinds import CustomWorkloadResource, ScalePaths
from servicescale.workloads.workload import ScalableWorkload

WEB = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
OURS = {"apiVersion": "servicescale.io/v1alpha1", "kind": "ServiceScale", "name": "web"}
ARGO = {"annotations": {"argocd.argoproj.io/tracking-id": "team_store:apps/Deployment:shop/web"}}
HELM = {"annotations": {"meta.helm.sh/release-name": "store", "meta.helm.sh/release-namespace": "shop"}}
ROLE_ARN = {"podIdentity": {"provider": "aws", "roleArn": "arn:aws:iam::1:role/queue"}}
APPLIED_TIER = [{"manager": "helm", "operation": "Apply", "fieldsV1": {"f:spec": {"f:tier": {}}}}]


def raw(name, spec, **metadata):
    metadata = {"name": name, "namespace": "shop", "uid": name, "resourceVersion": "1", **metadata}
    return {"metadata": metadata, "spec": spec}


def web(replicas=4, **metadata):
    return raw("web", {"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}}, **metadata)


def workload(replicas, written=None, baseline=None):
    marks = {WRITTEN_REPLICAS: str(written), BASELINE_REPLICAS: str(baseline)}
    return ScalableWorkload.parse(DEPLOYMENTS, web(replicas, annotations=marks))


def owned_by(kind, controller=True):
    owner = {"apiVersion": "x/v1", "kind": kind, "name": "queue", "uid": "o", "controller": controller}
    return {"ownerReferences": [owner]}


def flux(tool):
    return {"labels": {f"{tool}.toolkit.fluxcd.io/name": "store", f"{tool}.toolkit.fluxcd.io/namespace": "flux"}}


def hpa(**metadata):
    return Scaler(HPAS, raw("cpu", {"scaleTargetRef": WEB}, **metadata))


def scaled_object(ref=None, **trigger):
    return Scaler(SCALED_OBJECTS, raw("queue", {"scaleTargetRef": ref or {"name": "web"}, "triggers": [trigger]}))


def plan(target=None, authentication=None, options=None, **nearby):
    related = RelatedObjects(**nearby)
    related.authentication_specs["TriggerAuthentication", Key("shop", "auth")] = authentication or {}
    return plan_adoption(DEPLOYMENTS, target or web(), related, options or AdoptOptions())


AUTHENTICATED = [scaled_object(authenticationRef={"name": "auth"})]


def run_by_keda(version, own_labels=None):
    """A ScaledObject that has a TriggerAuthentication, and the HPA that KEDA makes for it."""
    scaler = scaled_object(authenticationRef={"name": "auth"})
    scaler.raw["metadata"]["labels"] = own_labels
    return [scaler, hpa(labels={"app.kubernetes.io/version": version}, **owned_by("ScaledObject"))]


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"target": web(labels={PROTECTED: "true"})}, "protected"),
        ({"target": web(deletionTimestamp="2027-01-01T00:00:00Z")}, "being deleted"),
        ({"target": web(**owned_by("ServiceDeployment"))}, "ServiceDeployment queue"),
        ({"target": web(**owned_by("Prometheus"))}, "Prometheus queue owns it"),
        ({"target": web(namespace="kube-system")}, "cluster itself"),
        ({"rollouts": [raw("canary", {"workloadRef": WEB})]}, "adopt rollout/canary"),
        ({"scales": [raw("web", {"targetRef": WEB | {"kind": "StatefulSet"}})]}, "targets StatefulSet/web"),
        ({"scalers": [scaled_object(metadata={"hostFromEnv": "HOST"})]}, "hostFromEnv"),
        ({"scalers": AUTHENTICATED, "authentication": {"env": [{"name": "A"}]}}, "env of TriggerAuthentication"),
        ({"scalers": AUTHENTICATED, "authentication": {"podIdentity": {"identityOwner": "workload"}}}, "podIdentity"),
        ({"scalers": [hpa(**owned_by("ScaledObject"))]}, "KEDA's ScaledObject queue"),
        ({"scalers": [hpa(labels={"scaledobject.keda.sh/name": "queue"})]}, "KEDA's ScaledObject queue"),
        ({"target": web(**ARGO)}, "Argo CD.*--emit"),
        ({"target": web(managedFields=[{"manager": "argocd-controller"}])}, "Argo CD.*--emit"),
        ({"target": web(**flux("kustomize"))}, "Flux.*--emit"),
        ({"scalers": [hpa(**flux("helm"))]}, "Flux.*HorizontalPodAutoscaler cpu.*--emit"),
        ({"target": web(labels={"tier": "frontend"}), "options": AdoptOptions(tier_label="tier")}, "not a tier"),
        ({"scalers": [hpa(**HELM)]}, r"Helm \(release shop/store\).*in the chart.*kind: ServiceScale, name: web"),
        ({"scalers": [hpa(**HELM, **flux("helm"))]}, "Flux"),
        (
            {
                "scales": [raw("web", {"targetRef": WEB})],
                "scalers": [hpa(**HELM)],
                "target": web(**owned_by("ServiceDeployment")),
            },
            "Helm",
        ),
        (
            {
                "scales": [raw("web", {"targetRef": WEB, "tier": 1}, managedFields=APPLIED_TIER, **HELM)],
                "options": AdoptOptions(tier=0),
            },
            "Helm.*sets the tier",
        ),
        ({"canaries": [raw("gate", {"targetRef": WEB})], "options": AdoptOptions(is_named=True)}, "Canary gate"),
        ({"canaries": [raw("gate", {"targetRef": {"name": "web"}})]}, "Canary gate"),
        ({"target": web(**owned_by("ClusterServiceVersion", controller=False))}, "ClusterServiceVersion queue owns"),
        ({"scalers": [hpa(**owned_by("Gateway", controller=False))]}, "belongs to Gateway queue"),
        ({"scalers": [scaled_object(metadata={"credentialsFromEnvFile": "KEY"})]}, "credentialsFromEnvFile"),
        (
            {
                "scalers": AUTHENTICATED,
                "authentication": {"awsSecretManager": {"podIdentity": {"identityOwner": "workload"}}},
            },
            "awsSecretManager.podIdentity of TriggerAuthentication auth",
        ),
        ({"scalers": AUTHENTICATED, "authentication": ROLE_ARN}, "roleArn.*KEDA 2.20"),
        ({"scalers": run_by_keda("2.9.3"), "authentication": ROLE_ARN}, "roleArn"),
        ({"scalers": run_by_keda("7.0", {"app.kubernetes.io/version": "7.0"}), "authentication": ROLE_ARN}, "roleArn"),
    ],
)
def test_what_adoption_would_break_is_skipped_with_the_reason(given, reason):
    with pytest.raises(SkipError, match=reason):
        plan(**given)


@pytest.mark.parametrize(
    ("given", "repointed"),
    [
        ({"target": web(labels={"app.kubernetes.io/instance": "a-helm-release"})}, []),
        ({"target": web(**HELM), "scalers": [hpa(labels={"app.kubernetes.io/managed-by": "Helm"})]}, ["cpu"]),
        ({"scalers": [hpa(**HELM)], "options": AdoptOptions(is_for_git=True)}, ["cpu"]),
        ({"scalers": [hpa(**owned_by("Deployment", controller=False))]}, ["cpu"]),
        ({"canaries": [raw("gate", {"targetRef": WEB | {"kind": "DaemonSet"}})], "scalers": [hpa()]}, ["cpu"]),
        ({"scalers": run_by_keda("2.20.1"), "authentication": ROLE_ARN}, ["queue"]),
        ({"scalers": AUTHENTICATED, "authentication": {"awsSecretManager": ROLE_ARN}}, ["queue"]),
        ({"target": web(**owned_by("Prometheus")), "options": AdoptOptions(is_named=True)}, []),
        ({"scalers": [scaled_object(), hpa(**owned_by("ScaledObject"))]}, ["queue"]),
        ({"scalers": AUTHENTICATED, "authentication": {"secretTargetRef": [{}]}}, ["queue"]),
        ({"scalers": [scaled_object({"name": "web", "kind": "StatefulSet"})]}, []),
        (
            {
                "scales": [raw("web", {"targetRef": WEB})],
                "scalers": [scaled_object(OURS), hpa(**owned_by("ScaledObject"))],
            },
            [],
        ),
        ({"scales": [raw("other", {"targetRef": WEB})], "scalers": [hpa()], "target": web(**ARGO)}, ["cpu"]),
        (
            {
                "scales": [raw("web", {"targetRef": WEB})],
                "scalers": [hpa()],
                "target": web(**owned_by("ServiceDeployment")),
            },
            ["cpu"],
        ),
    ],
)
def test_the_autoscalers_that_are_repointed(given, repointed):
    assert [scaler.key.name for scaler in plan(**given).scalers] == repointed


@pytest.mark.parametrize(("labels", "tier"), [({"t": "0"}, 0), ({"t": "tier-3"}, 3), ({"t": "T5"}, 5), ({}, None)])
def test_a_tier_is_read_from_a_label(labels, tier):
    assert plan(web(labels=labels), options=AdoptOptions(tier_label="t")).build_manifest()["spec"].get("tier") == tier


@pytest.mark.parametrize(
    ("target", "intents", "expected"),
    [
        (workload(9, 4, 4), {"adopted": Intent(replicas=4)}, 9),
        (workload(0, 0, 6), {"failover-east": Intent(max_replicas=0)}, 6),
        (workload(12, 12, 6), {"failover-east": Intent(min_replicas=12)}, 6),
        pytest.param(workload(12, 12, 6), {}, 12, id="the floor has gone and the count has stayed"),
    ],
)
def test_the_seed_keeps_the_count(target, intents, expected):
    assert compute_autoscaler_seed(target, intents) == expected


IGNORED = {"group": "apps", "kind": "Deployment", "namespace": "shop", "name": "web"}
FLUX_RULES = [{"paths": ["/spec/replicas"], "target": IGNORED}]
ARGO_RULES = {
    "ignoreDifferences": [IGNORED | {"jsonPointers": ["/spec/replicas"]}],
    "syncPolicy": {"syncOptions": ["RespectIgnoreDifferences=true"]},
}


@pytest.mark.parametrize(
    ("metadata", "name", "spec"),
    [
        (ARGO | {"labels": {"app.kubernetes.io/instance": "store"}}, "team_store.application", ARGO_RULES),
        (flux("kustomize"), "flux_store.kustomization", {"ignore": FLUX_RULES}),
        (flux("helm"), "flux_store.helmrelease", {"driftDetection": {"ignore": FLUX_RULES}}),
    ],
)
def test_the_files_for_git(metadata, name, spec):
    target = web(**metadata | {"labels": metadata["labels"] | {"team": "a"}})
    emitted = files.build_adoption_files([plan(target, options=AdoptOptions(tier=0, is_for_git=True), scalers=[hpa()])])
    found = {str(path): yaml.safe_load(text) for path, text in emitted.items()}
    assert found.pop(f"gitops/{name}.yaml")["spec"] == spec
    assert found.pop("patches/shop_cpu.horizontalpodautoscaler.yaml")["spec"] == {"scaleTargetRef": OURS}
    (entry,) = found.pop("kustomize/shop_cpu.horizontalpodautoscaler.yaml")["patches"]
    assert (entry["target"]["kind"], entry["target"]["name"]) == (HPAS.kind, "cpu")
    scale = found.pop("shop_web.servicescale.yaml")
    assert (scale["metadata"]["labels"], scale["spec"], found) == ({"team": "a"}, {"targetRef": WEB, "tier": 0}, {})


def test_the_file_for_an_existing_servicescale_keeps_what_its_owner_has_set():
    spec = {"targetRef": WEB, "tier": 2, "suspend": True, "intents": {"deployment": {"replicas": 3}}}
    live = spec | {"intents": spec["intents"] | {"oncall": {"replicas": 9}}}
    assert plan(scales=[raw("web", live)], options=AdoptOptions(is_for_git=True)).build_manifest()["spec"] == spec


def test_a_servicedeployment_that_only_shares_the_name_has_no_say_in_the_count():
    service = ServiceDeployment.parse(raw("web", {"replicas": 9, "selector": {}, "template": {}}, uid="o"))
    for metadata, expected in (({}, 4), (owned_by("ServiceDeployment"), 9)):
        scale = ServiceScale.parse(
            raw("web", {"targetRef": WEB, "intents": {"deployment": {"replicas": 4}}}, **metadata)
        )
        release = ReleasePlan(scale.metadata.key, scale.spec.target_ref, DEPLOYMENTS, scale, service)
        assert release.compute_replicas(workload(0, 0, 4)) == expected


def test_a_name_from_an_annotation_stays_inside_the_directory():
    target = web(annotations={"argocd.argoproj.io/tracking-id": "../../a/b:apps/Deployment:shop/web"})
    emitted = files.build_adoption_files([plan(target, options=AdoptOptions(is_for_git=True))])
    assert {path.parent for path in emitted} == {Path(), Path("gitops")}


@pytest.mark.parametrize(
    ("target", "base", "state", "expected"),
    [
        (workload(0, 0, 4), {"adopted": 4, "deployment": 6}, "", 6),
        pytest.param(workload(1, 4, 4), {"adopted": 4}, "", 4, id="a foreign write that was not put back"),
        pytest.param(workload(0, 0, 4), {}, "", 4, id="wiped while shed"),
        pytest.param(workload(7), {"adopted": 4}, "", 7, id="never governed"),
        (workload(7), {"adopted": 4, "deployment": 5}, "", 5),
        (workload(9, 4, 4), {"adopted": 4}, "autoscaled", 9),
        (workload(0, 0, 4), {"adopted": 4}, "autoscaled", 4),
        (workload(9, 4, 4), {"deployment": 4}, "suspended", 9),
        (workload(0, 0, 4), {"deployment": 4}, "suspended", 4),
        (workload(9, 4, 4), {"deployment": 4}, "cut short", 4),
    ],
)
def test_the_count_that_a_workload_is_handed_back_at(target, base, state, expected):
    intents = {name: {"replicas": count} for name, count in base.items()} | {"failover-east": {"maxReplicas": 0}}
    spec = {"targetRef": WEB, "intents": intents, "suspend": state in ("suspended", "cut short")}
    scale = ServiceScale.parse(raw("web", spec, annotations={HANDOVER: "release"} if state == "cut short" else {}))
    release = ReleasePlan(
        scale.metadata.key, scale.spec.target_ref, DEPLOYMENTS, scale, None, (), state == "autoscaled"
    )
    assert release.compute_replicas(target) == expected


def test_gitops_is_told_to_ignore_the_field_that_holds_a_custom_kinds_count():
    pools = CustomWorkloadResource("example.com/v1", "Pool", "pools", paths=ScalePaths(("spec", "pool", "size")))
    raw = {"metadata": {"namespace": "shop", "name": "web", **ARGO}}
    emitted = files.build_adoption_files([AdoptionPlan(pools, raw, None, None, ())])
    (settings,) = [yaml.safe_load(text) for path, text in emitted.items() if path.parent.name == "gitops"]
    assert settings["spec"]["ignoreDifferences"][0]["jsonPointers"] == ["/spec/pool/size"]
