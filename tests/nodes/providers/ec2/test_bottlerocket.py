"""Bottlerocket's user data, volumes and room."""

import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodepack import Taint
from servicescale.api.nodeclass.ec2 import Kubelet
from servicescale.nodes.providers.ec2.instance_types import MIB, InstanceTypeInfo, NodeSettings
from servicescale.nodes.providers.ec2.toml import format_toml
from servicescale.nodes.providers.ec2.userdata import build_user_data
from servicescale.nodes.providers.interface import RefusedError
from tests.nodes.providers.ec2.builders import CONTROL_PLANE, build_spec, describe_type

TEXT = st.lists(st.sampled_from(['"', "\\", "\n", "\x7f", "\x00", "é", "😀", ".", "a", "]", "#", "="]), max_size=4).map(
    "".join
)
SCALARS = TEXT | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.dates() | st.datetimes()
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=5)


def read_settings(labels=None, taints=(), **fields):
    spec = build_spec(amiSelectorTerms=[{"alias": "bottlerocket@latest"}], **fields)
    return tomllib.loads(build_user_data(spec, CONTROL_PLANE, labels or {}, taints).decode())["settings"]


@pytest.mark.slow
@settings(derandomize=True, max_examples=80, deadline=None)
@given(st.dictionaries(TEXT, VALUES, max_size=4))
def test_any_document_reads_back_as_it_was(document):
    assert tomllib.loads(format_toml(document)) == document


def test_the_users_settings_are_kept_except_where_the_class_and_pool_have_a_value():
    user_data = """
        [settings]
        motd = "\\"]\\n[settings.kubernetes]\\napi-server = 'é'"
        [settings.kubernetes]
        cluster-name = "another"
        max-pods = 5
        node-labels = {team = "theirs", "example.com/rack" = "7"}
        node-taints = {special = ["true:NoSchedule"]}
        [[settings.container-registry.mirrors]]
        registry = "docker.io"
    """
    labels = {"team": "shop", "node-role.kubernetes.io/worker": "", "odd": "a --anonymous-auth=true"}
    taints = [Taint("gpu", "yes", "NoSchedule"), Taint("gpu", "", "NoExecute")]
    kubelet = {"maxPods": 20, "cpuCFSQuota": False, "evictionHard": {"memory.available": "5%"}}
    assert read_settings(labels, taints, userData=user_data, kubelet=kubelet) == {
        "motd": "\"]\n[settings.kubernetes]\napi-server = 'é'",
        "container-registry": {"mirrors": [{"registry": "docker.io"}]},
        "kubernetes": {
            "cluster-name": "prod",
            "api-server": CONTROL_PLANE.endpoint,
            "cluster-certificate": CONTROL_PLANE.certificate_authority,
            "cluster-dns-ip": "10.0.0.10",
            "max-pods": 20,
            "cpu-cfs-quota-enforced": False,
            "eviction-hard": {"memory.available": "5%", "nodefs.available": "10%", "nodefs.inodesFree": "5%"},
            "node-labels": {"team": "shop", "example.com/rack": "7"},
            "node-taints": {"special": ["true:NoSchedule"], "gpu": ["yes:NoSchedule", ":NoExecute"]},
        },
    }


def test_the_users_dns_address_wins_over_the_default_and_local_disks_are_set_up_first():
    user_data = 'settings.kubernetes.cluster-dns-ip = "10.9.9.9"\nsettings.bootstrap-commands.mine.mode = "once"'
    found = read_settings(userData=user_data, instanceStorePolicy="RAID0")
    assert found["kubernetes"]["cluster-dns-ip"] == "10.9.9.9"
    assert sorted(found["bootstrap-commands"]) == ["000-instance-store", "mine"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"userData": "#!/bin/sh\necho hello"}, r"not TOML for Bottlerocket: .*line 2"),
        ({"userData": "settings.kubernetes = 1"}, "settings.kubernetes has the wrong type"),
        ({"userData": "a = " + "[" * 5000}, "nested"),
        ({"kubelet": {"podsPerCore": 2}}, "has no kubelet.podsPerCore"),
    ],
)
def test_what_would_not_boot_is_refused(fields, message):
    with pytest.raises(RefusedError, match=message):
        read_settings(**fields)


def test_memory_is_reserved_for_max_pods():
    info = InstanceTypeInfo.parse(describe_type("m5.large", 2, 8192, 3, 10))
    node_settings = NodeSettings(Kubelet(max_pods=110), is_bottlerocket=True)
    assert info.to_instance_type((), "", node_settings, {}).allocatable["memory"] == (6903 - 11 * (110 - 29)) * MIB


def test_a_node_does_not_wait_for_an_auto_scaling_group():
    assert read_settings(userData="settings.autoscaling.should-wait = true")["autoscaling"] == {"should-wait": False}
