"""The manual's commands, and `adopt` and `release`, beside the tools that apply manifests."""

import json
import re
import shlex

import pytest
import yaml

from e2e.harness import flux, manifests
from e2e.harness.chart import ROOT, helm
from servicescale.runtime.resources import FAILOVERS, HPAS, SERVICE_SCALES


def read_documented_command(page, start):
    (line,) = [line for line in (ROOT / "docs" / page).read_text().splitlines() if line.startswith(start)]
    return shlex.split(line)[1:]


def run_doctor(ns, reason):
    findings = json.loads(ns.cluster.cli("doctor", "-n", ns.namespace, "-ojson", check=False).stdout)["findings"]
    return [finding for finding in findings if finding["reason"] == reason]


def test_the_documented_commands_outlast_a_flux_sync_and_doctor_rescues_the_others(bare_ns):
    ns = bare_ns
    in_git = {FAILOVERS: ns.failover_manifest(), SERVICE_SCALES: manifests.service_scale("web")}
    failover = in_git[FAILOVERS]["metadata"]["name"]

    def sync():
        return [flux.sync(ns, resource, manifest)["spec"] for resource, manifest in in_git.items()]

    sync()
    start = read_documented_command("failover.md", "kubectl patch failover")
    start[start.index("east")] = failover
    suspend = read_documented_command("replica-guard.md", "kubectl patch servicescale")

    for command in (start, suspend):
        ns.kubectl(*(argument for argument in command if not argument.startswith("--field-manager")))
    on_failover, on_scale = run_doctor(ns, "UndoneByFlux")
    assert "spec.active" in on_failover["problem"] and "spec.suspend" in on_scale["problem"]
    ns.cluster.kubectl(*shlex.split(on_scale["fix"].split("`")[1])[1:])
    failover_spec, scale_spec = sync()
    assert (failover_spec.get("active"), scale_spec.get("suspend")) == (None, True)

    ns.kubectl(*start)
    assert run_doctor(ns, "UndoneByFlux") == []
    assert sync()[0]["active"] is True


def test_a_charts_autoscaler_is_repointed_through_the_chart(ns, tmp_path):
    chart = tmp_path / "chart"
    templates = chart / "templates"
    templates.mkdir(parents=True)
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: shop, version: 1.0.0}")
    deployment = manifests.deployment("web", 1)
    del deployment["spec"]["replicas"]
    (templates / "deployment.yaml").write_text(yaml.safe_dump(deployment))
    hpa = manifests.hpa("web", 2, 9, kind="Deployment")

    def upgrade():
        (templates / "hpa.yaml").write_text(yaml.safe_dump(hpa))
        arguments = ("upgrade", "--install", "shop", chart, "-n", ns.namespace)
        helm(ns.cluster.bin_dir, ns.cluster.kubeconfig, tmp_path, *arguments)
        return ns.get(HPAS, "web")["spec"]["scaleTargetRef"]["kind"]

    upgrade()
    ns.wait_replicas(web=2)
    adopt = ("adopt", "deployment/web", "-n", ns.namespace)
    skipped = ns.cluster.cli(*adopt, check=False)
    assert skipped.returncode == 1 and f"Helm (release {ns.namespace}/shop)" in skipped.stderr
    assert (upgrade(), ns.all(SERVICE_SCALES)) == ("Deployment", [])

    emitted = tmp_path / "out"
    ns.cluster.cli(*adopt, "--emit", emitted)
    (scale,) = emitted.glob("*.yaml")
    scale.rename(templates / "scale.yaml")
    (patch,) = emitted.glob("patches/*")
    hpa["spec"] |= yaml.safe_load(patch.read_text())["spec"]
    assert upgrade() == "ServiceScale"
    ns.settle("web", 2, decidedBy="autoscaler")
    assert "skipped: Helm" in ns.cluster.cli("release", "--all", "-n", ns.namespace).stderr


def test_kustomize_applies_the_emitted_patch_to_its_own_object_only(bare_ns, tmp_path):
    ns = bare_ns
    ns.apply(manifests.deployment("web", 0))
    ns.apply(manifests.hpa("web.cpu", 1, 9, target="web", kind="Deployment"))
    ns.cluster.cli("adopt", "deployment/web", "-n", ns.namespace, "--emit", tmp_path / "out")
    (entry,) = tmp_path.glob("out/kustomize/*")

    def build(hpas, **settings):
        (tmp_path / "hpas.yaml").write_text(yaml.safe_dump_all(hpas))
        kustomization = {"resources": ["hpas.yaml"], **settings, **yaml.safe_load(entry.read_text())}
        (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
        built = yaml.safe_load_all(ns.cluster.kubectl("kustomize", tmp_path).stdout)
        repointed = [hpa for hpa in built if hpa["spec"]["scaleTargetRef"]["kind"] == "ServiceScale"]
        return [(hpa["metadata"]["namespace"], hpa["metadata"]["name"]) for hpa in repointed]

    def in_git(version, name="web.cpu", **metadata):
        hpa = manifests.hpa(name, 1, 9, target="web", kind="Deployment")
        return hpa | {"apiVersion": f"autoscaling/{version}", "metadata": {"name": name, **metadata}}

    expected = [(ns.namespace, "web.cpu")]
    assert build([in_git("v2"), in_git("v2", "web-cpu")], namespace=ns.namespace) == expected
    assert build([in_git("v1", namespace=ns.namespace), in_git("v1", namespace="other")]) == expected


def test_kustomize_applies_a_patch_of_deps_to_a_manifest_with_no_namespace(cluster, tmp_path):
    fleet = list(yaml.safe_load_all((ROOT / "examples" / "fleet" / "services.yaml").read_text()))
    for raw in fleet:
        raw["metadata"]["namespace"] = "shop"
    cluster.cli("deps", "-f", "-", "--emit", tmp_path, stdin=json.dumps(fleet))
    patch = tmp_path / "shop_checkout.servicescale.yaml"
    target = yaml.safe_load(patch.read_text().splitlines()[1].removeprefix("# "))

    scales = [manifests.manifest(SERVICE_SCALES.api_version, "ServiceScale", name, {}) for name in ("checkout", "geo")]
    (tmp_path / "scales.yaml").write_text(yaml.safe_dump_all(scales))
    kustomization = {"namespace": "shop", "resources": ["scales.yaml"], "patches": [{"path": patch.name, **target}]}
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    built = yaml.safe_load_all(cluster.kubectl("kustomize", tmp_path).stdout)
    assert [raw["spec"] for raw in built] == [{"dependsOn": ["geo"]}, {}]


@pytest.mark.parametrize("flags", [(), ("--server-side",)], ids=["client-side", "server-side"])
def test_adopt_and_release_say_what_to_change_in_an_autoscaler_that_kubectl_applies(ns, flags):
    ns.apply(manifests.deployment("web", 1))
    hpa = manifests.hpa("web", 1, 9, kind="Deployment")
    ns.kubectl("apply", *flags, "-f", "-", manifest=hpa)
    for command, kind in (("adopt", "ServiceScale"), ("release", "Deployment")):
        output = ns.cluster.cli(command, "deployment/web", "-n", ns.namespace).stdout
        advice = re.search("the manifest of HorizontalPodAutoscaler web must have the scaleTargetRef ({.*})", output)
        hpa["spec"]["scaleTargetRef"] = yaml.safe_load(advice[1])
        ns.kubectl("apply", *flags, "-f", "-", manifest=hpa)
        assert ns.get(HPAS, "web")["spec"]["scaleTargetRef"]["kind"] == kind
