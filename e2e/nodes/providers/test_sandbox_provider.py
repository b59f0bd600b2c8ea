"""The sandbox provider keeps the providers' contract."""

import secrets

import pytest

from e2e.harness import provider_contract as contract
from e2e.harness.nodes import CATALOG
from servicescale.api.nodeclass import NodeClass
from servicescale.catalog.file import read_catalog
from servicescale.nodes.providers.sandbox.machines import SandboxMachine, build_machine_key
from servicescale.nodes.providers.sandbox.provider import SandboxProvider
from servicescale.runtime.resources import CONFIG_MAPS

pytestmark = pytest.mark.kubelet


class SandboxCloud(contract.SurprisingCloud):
    def __init__(self, cluster):
        self._cluster = cluster
        self._name = f"contract-{secrets.token_hex(3)}"
        self._settings = {}
        self._foreign_clouds = []

    def close(self):
        provider, node_class = self.provider(), self.node_class()
        for instance in self.run(provider.instances(node_class)):
            self.run(provider.terminate(node_class, instance.token, instance.provider_id))
        for foreign_cloud in self._foreign_clouds:
            foreign_cloud.close()

    def run(self, coroutine):
        return self._cluster.run(coroutine)

    def provider(self):
        return SandboxProvider(self._cluster.api, read_catalog(str(CATALOG)))

    def node_class(self):
        # No Node joins, so that tests which share the cluster see nothing of this.
        return NodeClass.parse(
            {"metadata": {"name": self._name}, "spec": {"sandbox": {"neverRegister": True, **self._settings}}}
        )

    def add_foreign_instance(self):
        other = SandboxCloud(self._cluster)
        self._foreign_clouds.append(other)
        launch = contract.build_launch(other, other.provider())
        contract.expect_launched(other, other.provider(), launch)
        return lambda: bool(contract.list_tokens(other, other.provider(), launch))

    def run_out_of(self, choices):
        keys = ("instanceType", "zone", "capacityType")
        self._settings["outOfStock"] = [dict(zip(keys, choice[:3], strict=True)) for choice in choices]

    def publish_image(self):
        self._settings["image"] = "sandbox-2"

    def interrupt(self, instance, claim):
        self._settings["interruptions"] = {claim.name: "ScheduledChange"}

    def add_taint(self, taint):
        self._settings["extraTaints"] = [{"key": taint.key, "effect": taint.effect}]

    def reserve_cpu(self, millicores):
        self._settings["reservedResources"] = {"cpu": f"{millicores}m"}

    def drop_label(self, key):
        self._settings["missingLabels"] = [key]

    def read_node(self, instance):
        config_map = self._cluster.get(CONFIG_MAPS, build_machine_key(instance.token))
        return SandboxMachine.from_config_map(config_map).build_initial_node()


class TestSandboxProvider(contract.ProviderContract, contract.SurpriseContract):
    @pytest.fixture
    def cloud(self, cluster):
        cloud = SandboxCloud(cluster)
        yield cloud
        cloud.close()
