import io
import json
from collections import Counter
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "examples" / "pack"
POD = "kind: Pod\nmetadata: {name: '[red]big'}\nspec:\n  containers:\n  - resources:\n      requests: {cpu: %s}\n"


@pytest.fixture
def pack(offline_cli, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    return partial(offline_cli, "pack")


def test_the_example_as_json(pack):
    result = pack("-f", ".", "--catalog", "catalog.json", "-o", "json")
    plan = json.loads(result.stdout)
    assert (result.returncode, result.stderr, plan["unschedulable"]) == (0, "", [])
    assert plan["costPerHour"] == pytest.approx(3 * 0.19 + 0.24)
    assert Counter(
        (n["nodePool"], n["instanceType"], n["capacityType"], *sorted(n["pods"].values())) for n in plan["nodes"]
    ) == {
        ("services", "standard-4", "on-demand", 1, 4): 3,
        ("batch", "compute-16", "spot", 10): 1,
    }


def test_with_no_pool_or_catalog_it_uses_its_own_and_says_so(pack):
    result = pack("-f", "-", stdin=POD % 1 + "---\nkind: Service\n")
    assert result.returncode == 0
    assert result.stdout.splitlines()[1].split()[:6] == ["default", "c6a.large", "us-east-1a", "on-demand", "1", "1"]
    assert [line.split(":")[0] for line in result.stderr.splitlines()] == ["No --catalog", "No NodePool", "Skipped"]


def test_a_name_that_the_locale_cannot_spell_is_escaped(pack, tmp_path):
    stdout = io.TextIOWrapper(io.BytesIO(), encoding="ascii", write_through=True)
    catalog = tmp_path / "catalog.json"
    catalog.write_bytes((EXAMPLES / "catalog.json").read_bytes().replace(b"standard", "st\u00e4ndard".encode()))
    with redirect_stdout(stdout):
        result = pack("-f", ".", "--catalog", catalog)
    assert result.returncode == 0 and b"st\\xe4ndard-4" in stdout.buffer.getvalue()


def test_a_pod_that_fits_nowhere_gives_exit_1_and_the_reason(pack):
    result = pack("-f", "-", "-f", "pools.yaml", stdin=POD % 1000)
    assert result.returncode == 1
    assert "default/[red]big (1 pod)" in result.stdout
    assert "pool services: the pod needs 1000 cpu" in result.stdout


@pytest.mark.parametrize(
    ("stdin", "message"),
    [(POD % "1GB", "stdin:6: Pod [red]big: spec.containers[0].resources.requests.cpu"), ("", "no Kubernetes object")],
)
def test_bad_input_gives_exit_2_and_one_line(pack, stdin, message):
    result = pack("-f", "-", stdin=stdin)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


def test_a_plan_says_how_much_of_it_is_reserved(pack, tmp_path):
    catalog = json.loads((EXAMPLES / "catalog.json").read_text())
    (standard,) = [entry for entry in catalog["instanceTypes"] if entry["name"] == "standard-4"]
    standard["reservations"] = [{"id": "cr-1", "zone": catalog["zones"][0], "available": 1}]
    (path := tmp_path / "catalog.json").write_text(json.dumps(catalog))
    arguments = ["-f", "shop.yaml", "--catalog", path]
    plan = json.loads(pack(*arguments, "-o", "json").stdout)
    (reserved,) = [node for node in plan["nodes"] if node["capacityType"] == "reserved"]
    assert (plan["reservedNodes"], reserved["capacityReservationID"], reserved["pricePerHour"]) == (1, "cr-1", 0)
    assert f"paid for already: 1 of {len(plan['nodes'])} new nodes" in pack(*arguments).stdout
