import pytest

from servicescale.manifests.reader import Manifest
from servicescale.operations.dependencies.calls import find_calls
from tests.failover.builders import kubernetes_service, manifest, workload


def in_data(raw):
    return raw | {"metadata": raw["metadata"] | {"namespace": "data"}}


OTHERS = [
    *workload("geo", 1),
    *kubernetes_service("geo"),
    *kubernetes_service("web"),
    *map(in_data, workload("tiles", 1, kind="StatefulSet") + kubernetes_service("tiles")),
    manifest("v1", "Service", "maps", {"type": "ExternalName", "externalName": "tiles.data.svc.cluster.local"}),
    manifest("v1", "Service", "manual", {}),
    manifest("serving.knative.dev/v1", "Service", "lambda", {"selector": {"app": "geo"}}),
]


def find_callees(**container):
    caller = workload("web", 1, pod={"containers": [{"name": "app", **container}]})
    return [call.callee.key.name for call in find_calls([Manifest(raw) for raw in caller + OTHERS]).calls]


@pytest.mark.parametrize(
    ("name", "value", "callees"),
    [
        ("X", "geo:8080", ["geo"]),
        ("X", "http://geo", ["geo"]),
        ("X", "HTTPS://Geo.shop.svc.cluster.local.:443/v1?a=b", ["geo"]),
        ("X", "jdbc:postgresql://user:p=w@geo/db", ["geo"]),
        ("X", "dns:///geo:50051", ["geo"]),
        ("X", "user:secret@tcp(geo:3306)/db", ["geo"]),
        ("X", "host=geo dbname=maps", ["geo"]),
        ("X", '{"maps": "http://tiles.data"}', ["tiles"]),
        ("X", "tiles-0.tiles.data.svc:9092,geo:9092", ["geo", "tiles"]),
        ("X", "tiles-0.tiles.data", ["tiles"]),
        ("X", "maps:80", ["tiles"]),
        ("GEO_HOST", "geo", ["geo"]),
        ("MODE", "geo", []),
        ("OTEL_SERVICE_NAME", "geo", []),
        ("X", "admin@geo.shop", []),
        ("X", "tiles:80", []),
        ("X", "geo.data:80", []),
        ("X", "geography:80 my-geo:80", []),
        ("X", "https://geo.example.com/geo:80", []),
        ("X", "https://geo.shop.example.com", []),
        ("X", "postgres://geo:5432@db.example.com/geo", []),
        ("DATA_URL", "s3://geo/tiles file:///geo", []),
        ("SIDECAR_IMAGE", "geo:7", []),
        ("NO_PROXY", "geo.shop.svc", []),
        ("X", "web:80 manual:80 lambda:80", []),
        ("X", 8080, []),
    ],
)
def test_what_a_variable_names(name, value, callees):
    assert find_callees(env=[{"name": name, "value": value}]) == callees


@pytest.mark.parametrize(
    ("args", "callees"),
    [
        (["--upstream=geo"], ["geo"]),
        (["--geo-host", "geo"], ["geo"]),
        (["sh", "-c", "until nc -z geo:80; do sleep 1; done"], ["geo"]),
        (["geo", "--mode", "geo", "--profile=geo"], []),
        (["--url=http://geo.$(HERE):80"], ["geo"]),
        (["http://$(NAME).data"], ["tiles"]),
    ],
)
def test_what_arguments_name(args, callees):
    here = {"name": "HERE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}
    assert find_callees(args=args, env=[here, {"name": "NAME", "value": "tiles"}]) == callees


def test_a_template_that_cannot_be_read_holds_up_no_other():
    broken = workload("broken", 1, pod={"containers": [{"args": [8080]}]})
    caller = workload("web", 1, pod={"initContainers": [{"args": ["geo:80"]}]})
    graph = find_calls([Manifest(raw) for raw in broken + caller + OTHERS])
    assert [call.callee.key.name for call in graph.calls] == ["geo"]
    assert graph.problems == [
        "Deployment broken: spec.template.spec.containers[0].args[0]: must be a string, not 8080; quote it"
    ]
