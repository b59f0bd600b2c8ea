import json

import pytest

from nodepack import Offering
from servicescale.api.errors import InputError
from servicescale.catalog.file import read_catalog

TYPE = {
    "name": "m5.large",
    "labels": {"karpenter.k8s.aws/instance-cpu": "2", "karpenter.k8s.aws/instance-memory": "8192"},
    "allocatable": {"cpu": "1930m", "memory": "7Gi"},
    "prices": {"on-demand": 0.096, "spot": {"us-east-1b": 0.03}},
}


def read(tmp_path, *types):
    path = tmp_path / "catalog.json"
    path.write_text(json.dumps({"zones": ["us-east-1a", "us-east-1b"], "instanceTypes": types}, indent=1))
    return read_catalog(str(path))


def test_a_type_gets_its_offerings_capacity_and_region(tmp_path):
    (found,) = read(tmp_path, TYPE)
    assert found.offerings == (
        Offering("us-east-1a", "on-demand", 0.096),
        Offering("us-east-1b", "on-demand", 0.096),
        Offering("us-east-1b", "spot", 0.03),
    )
    assert found.allocatable == {"cpu": 1930, "memory": 7 * 2**30, "pods": 110}
    assert found.capacity == {"cpu": 2000, "memory": 8 * 2**30}
    assert found.labels["topology.kubernetes.io/region"] == "us-east-1"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prices": {"on-demand": -1}}, r"catalog.json: instanceTypes\[0\].prices.on-demand: must be a number"),
        ({"prices": {"ondemand": 1}}, "prices.ondemand: is not one of"),
        ({"name": "m5.large "}, "name: 'm5.large ' has a space at its start or end"),
        ({"zones": [" us-east-1a"]}, "zones: ' us-east-1a' has a space"),
        ({"prices": {"spot": {"us-east-1a ": 1}}}, "prices.spot: 'us-east-1a ' has a space"),
        ({"prices": {}}, "prices: must have a price"),
        ({"allocatable": {"cpu": "2"}}, "allocatable.memory: is required"),
        ({"allocatable": {"cpu": "2 cores"}}, "allocatable.cpu: '2 cores' is not a quantity"),
        ({}, r"instanceTypes\[1\].name: m5.large is listed twice"),
    ],
)
def test_a_malformed_catalog_is_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, TYPE | change, TYPE)


@pytest.mark.parametrize(
    ("reservations", "message"),
    [
        ([{"id": "cr-1", "zone": "us-east-1a", "available": 1}] * 2, r"reservations\[1\].id: cr-1 is listed twice"),
        ([{"id": "cr-1", "zone": "us-east-1z", "available": 1}], "zone: must be one of us-east-1a, us-east-1b"),
        ([{"id": "cr-1", "zone": "us-east-1a", "available": -1}], "available: must be a whole number"),
        ([{"id": "cr-1", "zone": "us-east-1a"}], "available: is required"),
    ],
)
def test_a_bad_reservation_is_refused(tmp_path, reservations, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, TYPE | {"reservations": reservations})
