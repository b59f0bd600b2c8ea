import re

import pytest
import yaml
from typer.testing import CliRunner

from servicescale.api.errors import InputError
from servicescale.cli.main import app
from servicescale.manifests.reader import read_manifests
from servicescale.operations.importing.ec2nodeclass import convert_ec2_node_class

SELECTOR = [{"tags": {"karpenter.sh/discovery": "${CLUSTER_NAME}"}}]
SPEC = {
    "instanceProfile": "nodes",
    "subnetSelectorTerms": SELECTOR,
    "securityGroupSelectorTerms": SELECTOR,
    "amiSelectorTerms": [{"alias": "al2023@latest"}],
    "userData": "#!/bin/bash\necho '[red]' \"$HOME\"  \n",
    "kubelet": {"maxPods": 58, "clusterDNS": ["10.0.0.10"], "evictionHard": {"memory.available": "5%"}},
    "blockDeviceMappings": [{"deviceName": "/dev/xvda", "ebs": {"volumeSize": "100Gi", "kmsKeyID": "key"}}],
    "instanceStorePolicy": "RAID0",
}


def write_class(tmp_path, **changes):
    manifest = {"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": {"name": "default"}}
    (path := tmp_path / "class.yaml").write_text(yaml.safe_dump(manifest | {"spec": SPEC | changes}))
    return str(path)


def convert(tmp_path, **changes):
    (manifest,) = read_manifests([write_class(tmp_path, **changes)])
    with manifest.fields():
        conversion = convert_ec2_node_class(manifest)
    return conversion.build_manifest()["spec"]["ec2"], conversion.warnings


def test_a_class_carries_over_with_the_cluster_that_its_selectors_name(tmp_path):
    result = CliRunner().invoke(app, ["import", "-f", write_class(tmp_path)])
    assert yaml.safe_load(result.stdout)["spec"] == {"ec2": SPEC | {"clusterName": "${CLUSTER_NAME}"}}


def test_each_field_that_does_not_carry_over_is_named(tmp_path):
    spec, warnings = convert(
        tmp_path,
        subnetSelectorTerms=[{"tags": {"kubernetes.io/cluster/other": "*"}}],
        amiSelectorTerms=[{"name": "own-*", "owner": 123456789012}],
        metadataOptions={"httpEndpoint": "enabled", "httpTokens": "optional", "httpPutResponseHopLimit": 2},
        capacityReservationSelectorTerms=[{"id": "cr-1"}, {"tags": {"a": "b"}, "ownerID": 123456789012}],
        placementGroupSelector={"name": "close"},
    )
    assert (spec["clusterName"], spec["metadataOptions"]) == ("CHANGE-ME", {"httpPutResponseHopLimit": 2})
    assert spec["amiSelectorTerms"][0]["owner"] == "123456789012"
    assert spec["capacityReservationSelectorTerms"] == [{"id": "cr-1"}, {"tags": {"a": "b"}, "ownerID": "123456789012"}]
    named = ["httpTokens", "CHANGE-ME", "interruptionQueue", "placementGroupSelector"]
    for warning, text in zip(warnings, named, strict=True):
        assert text in warning


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"amiSelectorTerms": [{"alias": "al2@latest"}]}, "the only ones are al2023 and bottlerocket"),
        ({"amiFamily": "Windows2022"}, "spec.amiFamily"),
        ({"role": "nodes"}, "but not both"),
        ({"subnetSelectorTerms": None}, "subnetSelectorTerms"),
    ],
)
def test_what_would_not_work_is_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        convert(tmp_path, **changes)


def test_labels_and_resources_that_no_new_node_has_are_named(tmp_path):
    keys = ["topology.k8s.aws/zone-id", "karpenter.k8s.aws/instance-ebs-bandwidth", "karpenter.k8s.aws/nitro-sandbox"]
    node_spec = {"nodeClassRef": {"name": "a"}, "requirements": [{"key": key, "operator": "Exists"} for key in keys]}
    resources = {"limits": {"vpc.amazonaws.com/efa": 1, "vpc.amazonaws.com/PrivateIPv4Address": 1}}
    pod_spec = {"nodeSelector": {"karpenter.k8s.aws/ec2nodeclass": "a"}, "containers": [{"resources": resources}]}
    manifests = [
        {"apiVersion": version, "kind": kind, "metadata": {"name": "a"}, "spec": {"template": {"spec": spec}}}
        for version, kind, spec in [("karpenter.sh/v1", "NodePool", node_spec), ("apps/v1", "Deployment", pod_spec)]
    ]
    (path := tmp_path / "all.yaml").write_text(yaml.safe_dump_all(manifests))
    result = CliRunner().invoke(app, ["import", "-f", str(path)])
    named = re.findall(r"names\s+'\S+/(\S+)',\s+which", result.stderr)
    assert sorted(named) == ["PrivateIPv4Address", "ec2nodeclass", "nitro-sandbox"]


def test_bottlerocket_carries_over_without_the_setting_that_it_lacks(tmp_path):
    settings = {"amiSelectorTerms": [{"alias": "bottlerocket@v1.46.0"}], "userData": "[settings.host-containers]\n"}
    spec, warnings = convert(tmp_path, **settings, kubelet={"podsPerCore": 2, "maxPods": 20})
    assert settings.items() <= spec.items() and spec["kubelet"] == {"maxPods": 20}
    assert "podsPerCore" in warnings[0]
