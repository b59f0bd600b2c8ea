"""`adopt`, `release` and `doctor` against the in-memory API server."""

from functools import partial

import pytest

from servicescale.api import times
from servicescale.api.meta import SCALE_GENERATION
from servicescale.handover.adoption_plan import AdoptOptions
from servicescale.handover.applied import LAST_APPLIED
from servicescale.handover.related import CANARIES
from servicescale.operations.adoption.adopt import adopt_workloads
from servicescale.operations.adoption.release import release_services
from servicescale.operations.adoption.selection import ObjectSelection
from servicescale.operations.doctor.checks import check_autoscalers
from servicescale.operations.doctor.runner import run_checks
from servicescale.operations.reporting import Reporter
from servicescale.runtime.election import CONTROLLER_LABEL
from servicescale.runtime.resources import (
    CRDS,
    DEPLOYMENTS,
    HPAS,
    LEASES,
    SERVICE_DEPLOYMENTS,
    SERVICE_SCALES,
    Resource,
)
from servicescale.scale.controllers import build_controllers

WEB = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
OURS = {"apiVersion": "servicescale.io/v1alpha1", "kind": "ServiceScale", "name": "web"}
ARGO = {"annotations": {"argocd.argoproj.io/tracking-id": "store:apps/Deployment:default/web"}}
FLUX = {"labels": {"kustomize.toolkit.fluxcd.io/name": "store"}}
HELM = {"annotations": {"meta.helm.sh/release-name": "store"}}
WORKLOAD_SPEC = {"replicas": 4, "selector": {"matchLabels": {"app": "web"}}, "template": {}}
SCALE_GROUP = partial(build_controllers, heal="off", uninstall_lock_namespace=None)


class Shop:
    def __init__(self, env):
        self.env = env
        self.warnings = []
        self.notes = []
        self.reporter = Reporter(self.notes.append, self.warnings.append)
        self.put(DEPLOYMENTS, WORKLOAD_SPEC)
        self.put(HPAS, {"scaleTargetRef": WEB, "maxReplicas": 9})

    def put(self, resource, spec):
        self.env.server.put(resource, {"metadata": {"name": "web"}, "spec": spec})

    def edit(self, resource, change):
        self.env.server.edit(resource, "default/web", change)

    def get_spec(self, resource):
        return self.env.server.get(resource, "default/web")["spec"]

    def hold_lease(self, holder):
        spec = {"holderIdentity": holder, "renewTime": times.format_time(times.now()), "leaseDurationSeconds": 3600}
        metadata = {"name": "servicescale-scale", "labels": {CONTROLLER_LABEL: "scale"}}
        self.env.server.put(LEASES, {"metadata": metadata, "spec": spec})

    def adopt(self, emit=None):
        options = AdoptOptions(is_for_git=bool(emit))
        (outcome,) = self.env.run(adopt_workloads(self.env.api, ObjectSelection(), options, emit, self.reporter))
        return outcome

    def release(self, **options):
        (outcome,) = self.env.run(release_services(self.env.api, ObjectSelection(), None, self.reporter, **options))
        return outcome

    def diagnose(self):
        return [diagnosis.reason for diagnosis in self.env.run(run_checks(self.env.api, "", [check_autoscalers]))]


@pytest.fixture
def shop(env):
    return Shop(env)


def test_adopt_says_what_is_left_to_do(shop):
    shop.edit(DEPLOYMENTS, {"metadata": {"annotations": {LAST_APPLIED: '{"spec": {"replicas": 4}}'}}})
    shop.adopt()
    about_tier, about_manifest = shop.notes
    assert about_tier.startswith("1 service has no tier") and "--tier" in about_tier
    assert about_manifest.startswith("1 workload has replicas in a manifest") and "--claim-replicas" in about_manifest


@pytest.mark.parametrize("has_lease", [True, False])
def test_a_trial_leaves_autoscalers_alone_until_a_controller_acts(env, shop, has_lease):
    observer = env.start(scale=SCALE_GROUP, observe=True)
    if has_lease:
        shop.hold_lease("host_1_observer")
    outcome = shop.adopt()
    assert outcome.result == "adopted" and outcome.detail.startswith("left HorizontalPodAutoscaler web")
    assert (env.server.find_writes(HPAS), shop.warnings, shop.diagnose()) == ([], [], [])
    assert "suspend" not in shop.get_spec(SERVICE_SCALES)

    observer.stop()
    shop.edit(DEPLOYMENTS, {"spec": {"replicas": 7}})
    env.start(scale=SCALE_GROUP)
    if has_lease:
        shop.hold_lease("host_2")
    env.advance(2)
    assert shop.diagnose() == ["AutoscalerOnWorkload"]
    assert shop.adopt().detail == "repointed HorizontalPodAutoscaler web"
    env.advance(10)
    assert (shop.get_spec(HPAS)["scaleTargetRef"], shop.get_spec(DEPLOYMENTS)["replicas"]) == (OURS, 7)


def test_a_trial_emits_no_patch_for_an_autoscaler(shop, tmp_path):
    shop.hold_lease("host_1_observer")
    assert "only observes" in shop.adopt(tmp_path).detail
    assert [path.name for path in tmp_path.iterdir()] == ["default_web.servicescale.yaml"]


def test_doctor_names_an_autoscaler_without_effect_and_its_release_changes_no_count(env, shop):
    shop.edit(HPAS, {"spec": {"scaleTargetRef": OURS}})
    shop.put(SERVICE_SCALES, {"targetRef": WEB, "intents": {"autoscaler": {"replicas": 9}}})
    env.start(scale=SCALE_GROUP, observe=True)
    env.advance(2)
    assert shop.diagnose() == ["AutoscalerWithoutEffect"]
    assert shop.release().result == "released"
    assert (shop.get_spec(HPAS)["scaleTargetRef"], shop.get_spec(DEPLOYMENTS)["replicas"]) == (WEB, 4)


def test_with_no_controller_autoscalers_are_repointed_with_a_warning(shop):
    shop.adopt()
    assert shop.get_spec(HPAS)["scaleTargetRef"] == OURS
    assert "no scale controller is acting" in shop.warnings[0]


def test_flaggers_canaries_are_read(shop):
    shop.put(CANARIES, {"targetRef": WEB})
    assert "Canary web" in shop.adopt().detail
    assert shop.env.server.find_writes() == []


@pytest.mark.parametrize(
    ("resource", "metadata", "tool"),
    [
        (DEPLOYMENTS, ARGO, "Argo CD"),
        (SERVICE_SCALES, FLUX, "Flux"),
        (SERVICE_SCALES, HELM, "Helm"),
        (SERVICE_DEPLOYMENTS, ARGO, "Argo CD"),
        (HPAS, ARGO, "Argo CD"),
        (HPAS, HELM, "Helm"),
    ],
)
def test_release_skips_what_another_tool_manages_unless_forced(env, shop, resource, metadata, tool):
    shop.edit(HPAS, {"spec": {"scaleTargetRef": OURS}})
    shop.put(SERVICE_SCALES, {"targetRef": WEB})
    if resource is SERVICE_DEPLOYMENTS:
        shop.put(resource, WORKLOAD_SPEC)
    shop.edit(resource, {"metadata": metadata})

    skipped = shop.release()
    assert (skipped.result, env.server.find_writes()) == ("skipped", [])
    assert skipped.detail.startswith(tool) and f"manages {resource.kind} web; `--emit" in skipped.detail
    assert (shop.release(force=True).result, env.server.list(SERVICE_SCALES)) == ("released", [])


@pytest.mark.parametrize(
    ("workload_metadata", "scale_metadata"),
    [(HELM, {}), (ARGO, {"annotations": {"servicescale.io/handover": "release"}})],
    ids=["adopted from a chart", "cut short"],
)
def test_what_is_released_without_force(shop, workload_metadata, scale_metadata):
    shop.put(SERVICE_SCALES, {"targetRef": WEB})
    shop.edit(SERVICE_SCALES, {"metadata": scale_metadata})
    shop.edit(DEPLOYMENTS, {"metadata": workload_metadata})
    assert shop.release().result == "released"


def test_a_custom_kind_is_not_released_by_a_user_who_cannot_learn_where_its_count_is(env, shop):
    pools = Resource("example.com/v1", "Pool", "pools")
    metadata = {"name": "web", "annotations": {SCALE_GENERATION: "uid/1"}}
    env.server.put(pools, {"metadata": metadata, "spec": {"size": 0}})
    target = {"apiVersion": pools.api_version, "kind": pools.kind, "name": "web"}
    shop.put(SERVICE_SCALES, {"targetRef": target, "intents": {"deployment": {"replicas": 4}}})
    env.server.fail(403, resource=CRDS, times=None)
    outcome = shop.release()
    assert outcome.result == "failed" and "allow `get` on the CRD pools.example.com" in outcome.detail
    assert not env.server.find_writes()


def test_release_leaves_a_hubs_service_deployment_unless_forced(env, shop):
    shop.put(SERVICE_SCALES, {"targetRef": WEB})
    shop.put(SERVICE_DEPLOYMENTS, WORKLOAD_SPEC)
    shop.edit(SERVICE_DEPLOYMENTS, {"metadata": {"annotations": {"servicescale.io/member-cluster": "west-1"}}})
    skipped = shop.release()
    assert (skipped.result, env.server.find_writes()) == ("skipped", [])
    assert "`servicescale cluster leave west-1`" in skipped.detail
    assert shop.release(force=True).result == "released"
