import json

import pytest
import yaml

from servicescale.api.errors import InputError
from servicescale.manifests import reader, yaml_loader
from servicescale.manifests.reader import read_manifests

POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}}
YAML = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: web\n"
JSON = json.dumps(POD, indent="\t")


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content):
        (tmp_path / "in.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_manifests(["in.yaml"])

    return read


@pytest.mark.parametrize(
    "content",
    [
        YAML,
        "\ufeff" + YAML.replace("\n", "\r\n"),
        YAML.encode("utf-16"),
        ("\ufeff" + YAML).encode("utf-16-be"),
        YAML.encode("utf-32"),
        JSON.encode("utf-16"),
        f"---\n# Source: chart/empty.yaml\n---\n{YAML}...\n---\nnull\n---\n{{}}\n",
        f"---\n\ufeff{YAML}",
        "kind: List\nbase: &base {apiVersion: v1, kind: Pod}\nitems:\n- <<: *base\n  metadata: {name: web} # ours\n",
        "{apiVersion: v1, kind: Pod, metadata: {name: web}}",
        JSON,
        f"\ufeff[{JSON}]",
        json.dumps({"kind": "List", "items": [{"kind": "List", "items": [POD]}, {"kind": "List", "items": None}]}),
        json.dumps({"apiVersion": "v1", "kind": "PodList", "items": [{"metadata": {"name": "web"}}]}),
    ],
)
def test_every_form_gives_the_same_object(read, content):
    assert [manifest.raw for manifest in read(content)] == [POD]


@pytest.mark.parametrize("content", ["kind: service", "{apiVersion: example.com/v1, kind: Servicescale}"])
def test_the_kinds_of_others_may_be_spelt_in_any_way(read, content):
    assert len(read(content)) == 1


def test_yaml_values_come_out_as_json_would_have_them(read):
    (manifest,) = read("kind: ConfigMap\ndata: {day: 2026-02-30, 8080: =, true: x}\n")
    assert manifest.raw["data"] == {"day": "2026-02-30", "8080": "=", "true": "x"}


@pytest.mark.parametrize(
    "text",
    [
        "a: [1, -2.5, 0x10, 010, 1e3, 1.0e+3, '1', ~, null, '', yes, Off, 1_000]",
        "a: [!!str 1, !!int '2', !!float 3]\nb: |\n  two\n  lines\nc: >-\n  one\n  line\nd:",
        "x: &x {a: 1, b: 1}\ny: &y {b: 2, c: 2}\nz: {a: 0, <<: [*x, *y], d: *x}\nw: {<<: *y, c: 3, '<<': 4}",
        "labels: {a: first, a: last}",
        "a: &n 1\nb: *n\n---\na: &n 2\nb: *n",
    ],
)
def test_yaml_is_built_as_pyyaml_builds_it(text):
    assert [document for _, document in yaml_loader.load_documents(text)] == list(yaml.safe_load_all(text))


def test_a_folder_is_read_in_order_without_hidden_or_other_files(tmp_path):
    files = {"b.yml": "b", "a/c.YAML": "c", ".git/d.yaml": "d", "notes.txt": "e"}
    for path, name in files.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(YAML.replace("web", name))
    (tmp_path / "values.yaml").write_text("replicas: 3")
    assert [manifest.raw["metadata"]["name"] for manifest in read_manifests([str(tmp_path)])] == ["c", "b"]


@pytest.mark.parametrize(
    ("content", "location"),
    [
        (f"{YAML}---\n---\n{YAML}", "in.yaml:10"),
        (f"{JSON}\n{JSON}", "in.yaml"),
        (f'{{"kind": "List", "items": [\n{JSON}]}}', "in.yaml"),
    ],
)
def test_an_error_names_the_file_object_and_field_and_in_yaml_the_line(read, content, location):
    with pytest.raises(InputError) as caught, read(content)[-1].fields() as fields:
        fields["metadata"].integer("name", 0)
    assert str(caught.value) == f"{location}: Pod web: metadata.name: must be a whole number, not 'web'"


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 40))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (YAML + "\tspec: {}\n", "in.yaml:5: is not valid YAML"),
        (YAML.replace("  ", "\t"), "in.yaml:4: .*indent with spaces, not tabs"),
        (f"```yaml\n{YAML}```\n", "in.yaml:1: .*remove the Markdown code fence"),
        (YAML.replace(": v1", ":\u00a0v1"), "non-breaking spaces"),
        ('{\n  // ours\n  "kind": "Pod"\n}', "// does not start a comment"),
        (YAML + "spec: *nowhere\n", "in.yaml:5: is not valid YAML"),
        (YAML + "spec: !!python/name:os.getcwd\n", "in.yaml:5: is not valid YAML"),
        (YAML + "spec: !!int x\n", "in.yaml:5: is not valid YAML"),
        (YAML + "spec: {{ .Values.spec }}\n", "helm template"),
        (YAML + "spec: \x00\n", "in.yaml:5: holds the control character 0x00"),
        (YAML.encode() + b"# caf\xe9\n", "in.yaml:5: is not UTF-8"),
        (JSON[:-1], "in.yaml:7: is not valid JSON"),
        (YAML + "---\njust words\n", "in.yaml:6: expected a Kubernetes object"),
        ("metadata: {name: web}\n", "in.yaml:1: web: kind: is required"),
        ("kind: List\nitems:\n- 3\n", r"in.yaml:3: List: items\[0\]: must be a mapping"),
        (YAML + YAML, "in.yaml:5: has 'apiVersion' twice; is a `---` missing"),
        (YAML + "spec: {<<: 3}\n", "in.yaml:5: is not valid YAML: << takes a mapping"),
        (YAML + "spec: {[a]: b}\n", "in.yaml:5: is not valid YAML: a key must be text"),
        ("apiVersion: v1\nkind: Resourcequota", "in.yaml:2: Resourcequota: kind: should be ResourceQuota"),
        ("{apiVersion: autoscaling/v1, kind: Horizontal Pod Autoscaler}", "should be HorizontalPodAutoscaler"),
        ("{apiVersion: extensions/v1beta1, kind: deployment}", "kind: should be Deployment"),
        ("{apiVersion: karpenter.sh/v1, kind: Nodepool}", "kind: should be NodePool"),
        ("{apiVersion: servicescale.io/v1alpha1, kind: FAILOVER}", "kind: should be Failover"),
        ("{apiVersion: servicescale.io/v1alpha1, kind: ServiceScaler}", "is not a kind of servicescale.io; choose"),
        (BOMB, "aliases expand to more than"),
        ("a: &a [*a]\n", "aliases expand to more than"),
        ("a: " + "[" * 200 + "]" * 200, "nested more than"),
        ("a: " + "[" * 10_000, "nest"),
        ("[" * 10_000, "nested more than 100 levels deep"),
    ],
    ids=lambda value: repr(value[-24:]),
)
def test_a_malformed_file_is_refused_with_its_line(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_too_much_input_is_refused(read, monkeypatch):
    monkeypatch.setattr(reader, "MAX_BYTES", len(YAML) - 1)
    with pytest.raises(InputError, match="larger than the limit"):
        read(YAML)


def test_a_missing_file_and_an_empty_folder_are_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.yaml: No such file"):
        read_manifests([str(tmp_path / "gone.yaml")])
    with pytest.raises(InputError, match=r"holds no \.yaml"):
        read_manifests([str(tmp_path)])
