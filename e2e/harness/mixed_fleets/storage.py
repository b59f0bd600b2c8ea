"""Does a CSI provisioner's job for one fleet: a zonal volume for each claim whose pod has been given a node."""

from e2e.harness.mixed_fleets import design
from e2e.harness.mixed_fleets.objects import DRIVER
from e2e.harness.region import ZONE
from servicescale.runtime.resources import PERSISTENT_VOLUMES, PVCS

_SELECTED_NODE = "volume.kubernetes.io/selected-node"


class VolumeProvisioner:
    def __init__(self, cluster, objects):
        self._cluster, self._objects = cluster, objects
        self._zones = {objects.name_node(index): node.zone for index, node in enumerate(objects.fleet.nodes)}
        self._provisioned = set()

    def provision(self, claims):
        for claim in claims:
            node = claim["metadata"].get("annotations", {}).get(_SELECTED_NODE)
            if node and claim["metadata"]["uid"] not in self._provisioned:
                self._create_volume(claim, self._zones[node])

    def create_kept_claims(self, service):
        """Leave the claims that a StatefulSet keeps after it has once been larger."""
        for ordinal, zone in enumerate(service.kept_claim_zones, start=service.count):
            claim = self._objects.build_claim(f"data-{service.workload_name}-{ordinal}", service.team)
            claim["spec"]["volumeName"] = f"{self._objects.name}-{service.name}-{ordinal}"
            self._create_volume(self._cluster.create(PVCS, claim), zone)

    def _create_volume(self, claim, zone):
        metadata = claim["metadata"]
        name = claim["spec"].get("volumeName") or f"pvc-{metadata['uid']}"
        term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
        spec = {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": f"{design.VOLUME_GIB}Gi"},
            "storageClassName": self._objects.name,
            "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
            "csi": {"driver": DRIVER, "volumeHandle": name},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        }
        self._cluster.create(PERSISTENT_VOLUMES, self._objects.build("v1", "PersistentVolume", name, spec=spec))
        self._provisioned.add(metadata["uid"])
