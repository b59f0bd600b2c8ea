import pytest
import yaml
from typer.testing import CliRunner

from servicescale.cli.main import app
from tests.operations.importing.test_ec2nodeclass import write_class

ON_DEMAND = [{"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]}]


def run_import(tmp_path, specs, *, with_class=True):
    overlays = [
        {"apiVersion": "karpenter.sh/v1alpha1", "kind": "NodeOverlay", "metadata": {"name": name}, "spec": spec}
        for name, spec in specs.items()
    ]
    (path := tmp_path / "overlays.yaml").write_text(yaml.safe_dump_all(overlays))
    class_arguments = ["-f", write_class(tmp_path)] if with_class else []
    return CliRunner().invoke(app, ["import", "-f", str(path), *class_arguments])


def test_prices_join_the_class_and_the_rest_is_named(tmp_path):
    specs = {
        "savings": {"requirements": ON_DEMAND, "priceAdjustment": "-28%", "weight": 10},
        "flat": {"requirements": [], "price": "0.5", "capacity": {"example.com/fuse": 1}},
        "team": {"requirements": [{"key": "team", "operator": "DoesNotExist"}], "price": "1"},
    }
    result = run_import(tmp_path, specs)
    assert yaml.safe_load(result.stdout)["spec"]["priceOverrides"] == [
        {"requirements": [], "price": "0.5", "weight": 0},
        specs["savings"],
    ]
    assert "spec.capacity" in result.stderr and "spec.requirements[0].key" in result.stderr


@pytest.mark.parametrize(
    ("spec", "with_class", "message"),
    [
        ({"price": "1"}, False, "together with your EC2NodeClasses"),
        ({"priceAdjustment": "28%"}, True, "spec.priceAdjustment: '28%' is not valid"),
        ({"price": 0.5}, True, "spec.price: must be a string"),
        ({"price": "1", "priceAdjustment": "+1"}, True, "cannot be set together"),
    ],
)
def test_what_would_not_work_is_refused(tmp_path, spec, with_class, message):
    result = run_import(tmp_path, {"overlay": spec}, with_class=with_class)
    assert result.exit_code and message in f"{result.exception} {result.stderr}"
