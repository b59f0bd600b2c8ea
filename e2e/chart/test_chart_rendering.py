"""What the chart renders. These tests need helm, but no cluster."""

import json
import os
from base64 import b64decode
from importlib.metadata import version

import pytest
import yaml
from cryptography import x509

from e2e.harness.chart import CHART, ROOT, default_values, helm
from e2e.harness.operator import GROUPS
from e2e.harness.prometheus import ALERTS
from servicescale.sandbox.programs import ensure_control_plane

GUARD = {"replicaGuard": {"enabled": True}}
STEERING = {"shedSteering": {"enabled": True}}
EVERY_GROUP = {"controllers": {group: {"enabled": True} for group in default_values()["controllers"]}}


@pytest.fixture
def template(tmp_path):
    def template(*values, check=True):
        arguments = ["template", "release", CHART, "--namespace=ops", "--set=crds.install=false"]
        return helm(ensure_control_plane(), os.devnull, tmp_path, *arguments, values=values, check=check)

    return template


@pytest.fixture
def render(template):
    def render(*values):
        documents = filter(None, yaml.safe_load_all(template(*values).stdout))
        return {
            (document["kind"], document["metadata"]["name"].removeprefix("servicescale-")): document
            for document in documents
        }

    return render


def of_kind(objects, *kinds):
    return {name: document for (kind, name), document in objects.items() if kind in kinds}


def container(objects, component):
    return objects["Deployment", component]["spec"]["template"]["spec"]["containers"][0]


def test_the_defaults(render, tmp_path):
    helm(ensure_control_plane(), os.devnull, tmp_path, "lint", "--strict", CHART)
    objects = render()
    assert {
        name: document["spec"]["replicas"] for name, document in of_kind(objects, "Deployment").items()
    } == dict.fromkeys(GROUPS, 2)
    assert of_kind(objects, "ServiceAccount").keys() == of_kind(objects, "PodDisruptionBudget").keys() == set(GROUPS)
    assert container(objects, "scale")["image"] == f"servicescale:{version('servicescale')}"
    assert not of_kind(objects, "MutatingWebhookConfiguration", "Secret", "ServiceMonitor")


def test_observing_accounts_write_only_status(render):
    objects = render(EVERY_GROUP, {"observe": True})
    for name in of_kind(objects, "Deployment"):
        for rule in objects["ClusterRole", name]["rules"]:
            is_status = rule["apiGroups"] == ["servicescale.io"] and all(
                "/status" in resource for resource in rule["resources"]
            )
            assert is_status or set(rule["verbs"]) <= {"get", "list", "watch"}, rule
    assert all("--observe" in container(objects, group)["args"] for group in EVERY_GROUP["controllers"])
    assert not of_kind(objects, "ValidatingAdmissionPolicy"), "a trial can always be uninstalled"


def test_a_group_overrides_the_defaults(render):
    named = [{"name": "OTEL_SERVICE_NAME", "value": "mine"}]
    own = {"logLevel": "debug", "env": named, "resources": {"limits": {"memory": "4Gi"}}}
    objects = render({"controllers": {"scale": own, "failover": {"enabled": False}}})
    scale, other = container(objects, "scale"), container(objects, "deployment")
    assert ("--log-level=debug" in scale["args"], "--log-level=info" in other["args"]) == (True, True)
    assert (scale["resources"]["limits"], other["resources"]["limits"]) == ({"memory": "4Gi"}, {"memory": "1Gi"})
    assert (scale["resources"]["requests"], scale["env"]) == (other["resources"]["requests"], named)
    assert not [kind for kind, name in objects if name == "failover"]


def test_helms_certificate_is_for_the_service_that_the_api_server_calls(render):
    objects = render(GUARD)
    config = objects["MutatingWebhookConfiguration", "servicescale"]["webhooks"][0]["clientConfig"]
    assert config["service"] == {"name": "servicescale-webhook", "namespace": "ops", "path": "/replica-guard"}
    served = x509.load_pem_x509_certificate(b64decode(objects["Secret", "webhook"]["data"]["tls.crt"]))
    served.verify_directly_issued_by(x509.load_pem_x509_certificate(b64decode(config["caBundle"])))
    names = served.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert names.get_values_for_type(x509.DNSName) == ["servicescale-webhook.ops.svc"]
    assert {"name": "https", "containerPort": 9443} in container(objects, "webhook")["ports"]


def test_the_production_example(render):
    objects = render(yaml.safe_load((ROOT / "examples" / "chart" / "production.values.yaml").read_text()))
    certificate, webhooks = objects["Certificate", "webhook"], objects["MutatingWebhookConfiguration", "servicescale"]
    assert certificate["spec"]["dnsNames"] == ["servicescale-webhook.ops.svc"]
    assert certificate["spec"]["issuerRef"]["name"] == objects["Issuer", "webhook"]["metadata"]["name"]
    assert webhooks["metadata"]["annotations"] == {"cert-manager.io/inject-ca-from": "ops/servicescale-webhook"}
    assert "caBundle" not in webhooks["webhooks"][0]["clientConfig"] and not of_kind(objects, "Secret")

    service, monitor = objects["Service", "metrics"], objects["ServiceMonitor", "servicescale"]["spec"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert service["metadata"]["labels"][monitor["jobLabel"]] == "servicescale"
    for deployment in of_kind(objects, "Deployment").values():
        assert service["spec"]["selector"].items() <= deployment["spec"]["template"]["metadata"]["labels"].items()
    assert objects["PrometheusRule", "servicescale"]["spec"] == yaml.safe_load(ALERTS.read_text())
    assert json.loads(objects["ConfigMap", "dashboard"]["data"]["servicescale.json"])["panels"]


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"observ": True}, "observ"),
        ({"controllers": {"scale": {"replica": 1}}}, "replica"),
        ({"controllers": {"scael": {"enabled": True}}}, "no controllers/scael.yaml"),
        ({"defaults": {"replicas": -1}}, "replicas"),
        ({"extraTargetKinds": [{"apiGroup": "*", "resource": "*"}]}, "extraTargetKinds"),
        ({"extraTargetKinds": ["Widget"]}, "extraTargetKinds"),
        ({"webhook": {"url": "http://plain"}}, "url"),
        ({"prometheusURL": "prometheus:9090"}, "prometheusURL"),
        (GUARD | {"observe": True}, "cannot be enabled along with observe"),
    ],
)
def test_bad_values_are_named(template, values, complaint):
    result = template(values, check=False)
    assert result.returncode and complaint in result.stderr


def test_the_failover_group_is_given_the_address_of_prometheus(render):
    arguments = container(render({"prometheusURL": "http://prometheus:9090/a#b"}), "failover")["args"]
    assert "--prometheus-url=http://prometheus:9090/a#b" in arguments


@pytest.mark.parametrize(
    ("values", "may_patch"),
    [({}, False), (STEERING, True), (STEERING | {"observe": True}, False)],
)
def test_the_failover_group_may_patch_pods_only_under_the_steering_policy(render, values, may_patch):
    objects = render(values)
    rules = objects["ClusterRole", "failover"]["rules"]
    assert any("pods" in rule["resources"] and "patch" in rule["verbs"] for rule in rules) == may_patch
    assert (("ValidatingAdmissionPolicyBinding", "shed-steering") in objects) == may_patch
    assert ("--shed-steering" in container(objects, "failover")["args"]) == ("shedSteering" in values)


def test_pod_sizing_comes_with_the_vertical_group_which_may_not_write_a_pod_or_a_workload(render, template):
    vertical = {"controllers": {"vertical": {"enabled": True}}}
    objects = render(vertical)
    assert "--webhooks=pod-sizing" in container(objects, "webhook")["args"]
    rules = objects["ClusterRole", "vertical"]["rules"]
    writes = [rule for rule in rules if set(rule["verbs"]) - {"get", "list", "watch"}]
    foreign = {name for rule in writes if rule["apiGroups"] != ["servicescale.io"] for name in rule["resources"]}
    assert foreign == {"pods/resize", "pods/eviction", "events"}
    assert not of_kind(render(vertical, {"observe": True}), "MutatingWebhookConfiguration")
    assert "along with observe" in template({"observe": True, "podSizing": {"enabled": True}}, check=False).stderr


def test_our_pods_keep_no_node_and_the_node_controller_stays_off_its_own(render):
    def get_pod(objects, name):
        return objects["Deployment", name]["spec"]["template"]

    def list_terms(values):
        spec = get_pod(render({"controllers": {"nodes": {"enabled": True} | values}}), "nodes")["spec"]
        node_affinity = spec.get("affinity", {}).get("nodeAffinity", {})
        required = node_affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
        return [term["matchExpressions"] for term in required.get("nodeSelectorTerms", ())]

    objects = render(EVERY_GROUP, GUARD, {"defaults": {"podAnnotations": {"team": "ops"}}})
    for name in of_kind(objects, "Deployment"):
        pod = get_pod(objects, name)
        local_volumes = ",".join(volume["name"] for volume in pod["spec"]["volumes"] if "emptyDir" in volume)
        annotations = pod["metadata"]["annotations"]
        assert annotations["cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"] == local_volumes
        assert annotations["team"] == "ops"
        assert ("affinity" in pod["spec"]) == (name == "nodes")

    no_pool = {"key": "karpenter.sh/nodepool", "operator": "DoesNotExist"}
    zone = {"key": "zone", "operator": "In", "values": ["a"]}
    named_pool = {"key": "karpenter.sh/nodepool", "operator": "In", "values": ["system"]}
    required = {"nodeSelectorTerms": [{"matchExpressions": [zone]}, {"matchExpressions": [named_pool]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    assert list_terms({}) == [[no_pool]]
    assert list_terms({"affinity": affinity}) == [[zone, no_pool], [named_pool]]
    assert list_terms({"nodeSelector": {"karpenter.sh/nodepool": "system"}}) == []
