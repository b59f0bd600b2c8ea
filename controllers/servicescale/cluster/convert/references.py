"""The objects that pods refer to: volume claims, volumes, and storage, priority and runtime classes."""

from dataclasses import dataclass, field
from typing import NamedTuple

from nodepack import Labels, Requirement, Resources, Term, Toleration, Volume, match_labels
from nodepack.requirements import ZONE
from servicescale.api.keys import Json
from servicescale.catalog.labels import DEPRECATED_LABELS, REGION, normalize_label
from servicescale.cluster.convert.admission import read_storage_class
from servicescale.cluster.convert.aliases import normalize_term
from servicescale.cluster.convert.constraints import parse_node_selector_terms, parse_tolerations
from servicescale.cluster.well_known import DEFAULT_STORAGE_CLASS_ANNOTATIONS
from servicescale.manifests.fields import MIN_INT32, Fields

REFERENCED_KINDS = ("PersistentVolumeClaim", "PersistentVolume", "StorageClass", "PriorityClass", "RuntimeClass")


class _InTreePlugin(NamedTuple):
    """A built-in volume plugin. Its volumes count toward the attach limit of the CSI driver that replaced it."""

    source_field: str
    id_field: str
    provisioner: str
    csi_driver: str


_IN_TREE_PLUGINS = (
    _InTreePlugin("awsElasticBlockStore", "volumeID", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    _InTreePlugin("gcePersistentDisk", "pdName", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    _InTreePlugin("azureDisk", "diskURI", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
)
_CSI_DRIVERS = {plugin.provisioner: plugin.csi_driver for plugin in _IN_TREE_PLUGINS}
_VOLUME_TOPOLOGY_LABELS = (ZONE, REGION, DEPRECATED_LABELS[ZONE], DEPRECATED_LABELS[REGION])
_BUILT_IN_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
# Timestamps sort as text. An object without one has yet to be applied, and will be the newest.
_NOT_YET_CREATED = "9999"


class RuntimeClass(NamedTuple):
    overhead: Resources
    node_selector: Term
    tolerations: tuple[Toleration, ...]


class _VolumeClaim(NamedTuple):
    volume_name: str
    """Empty until the claim is bound."""
    storage_class: str | None
    """None for the default class, and empty for a pre-made volume that has no class."""
    is_exclusive: bool
    is_deleting: bool


class _StorageClass(NamedTuple):
    volume: Volume
    """The volume that a new claim gets, without a name."""
    waits_for_first_consumer: bool
    has_provisioner: bool
    created: str


@dataclass
class References:
    """A method that takes `problems` appends to that list whatever keeps the pod from being placed."""

    complete: bool = True
    """Whether these are all of the cluster's objects. If so, a pod that refers to a missing object cannot be placed.
    If not, the pod is placed without that object's constraints, and `missing` names the object."""
    missing: dict[str, None] = field(default_factory=dict)
    priorities: dict[str, int] = field(default_factory=_BUILT_IN_PRIORITIES.copy)
    """By the name of the PriorityClass. The global default is also under the empty name."""
    runtimes: dict[str, RuntimeClass] = field(default_factory=dict)
    default_priority_class: str = ""
    default_storage_class: str = ""
    _claims: dict[str, _VolumeClaim] = field(default_factory=dict)
    _volumes: dict[str, Volume] = field(default_factory=dict)
    _classes: dict[str | None, _StorageClass] = field(default_factory=dict)
    """The default StorageClass is also under None."""

    def add(self, kind: str, raw: Json) -> None:
        """Add an object of one of the `REFERENCED_KINDS`."""
        fields = Fields(raw)
        metadata = fields["metadata"]
        name = metadata.string("name", None)
        if kind == "PersistentVolumeClaim":
            namespace = metadata.string("namespace", "default")
            self._claims[f"{namespace}/{name}"] = _parse_claim(fields)
        elif kind == "PersistentVolume":
            self._volumes[name] = _parse_persistent_volume(name, fields)
        elif kind == "StorageClass":
            self._classes[name] = _parse_storage_class(fields)
            annotations = metadata["annotations"].raw
            if any(annotations.get(key) == "true" for key in DEFAULT_STORAGE_CLASS_ANNOTATIONS):
                self._add_default_storage_class(name)
        elif kind == "PriorityClass":
            self.priorities[name] = fields.integer("value", 0, MIN_INT32)
            # Of several global defaults, admission takes the lowest.
            is_lowest = "" not in self.priorities or self.priorities[name] < self.priorities[""]
            if fields.boolean("globalDefault") and is_lowest:
                self.priorities[""] = self.priorities[name]
                self.default_priority_class = name
        elif kind == "RuntimeClass":
            self.runtimes[name] = _parse_runtime_class(fields)

    def _add_default_storage_class(self, name: str) -> None:
        """Of several default classes, admission takes the newest, and then the first by name."""
        names = sorted(filter(None, (name, self.default_storage_class)))
        self.default_storage_class = max(names, key=lambda candidate: self._classes[candidate].created)
        self._classes[None] = self._classes[self.default_storage_class]

    def has_claim(self, namespace: str, name: str) -> bool:
        return f"{namespace}/{name}" in self._claims

    def list_bound_volumes(self) -> list[tuple[str, Volume]]:
        """Return each bound claim's NAMESPACE/NAME with its volume."""
        bound = sorted((name, claim.volume_name) for name, claim in self._claims.items())
        return [(name, self._volumes[volume_name]) for name, volume_name in bound if volume_name in self._volumes]

    def report_missing(self, description: str, problems: list[str]) -> None:
        if self.complete:
            problems.append(f"{description} does not exist")
        else:
            self.missing[description] = None

    def resolve_volume(self, entry: Fields, namespace: str, pod_name: str, problems: list[str]) -> Volume | None:
        """Return what an entry of `spec.volumes` requires of a node, or None if it requires nothing."""
        if "persistentVolumeClaim" in entry:
            name = f"{namespace}/{entry['persistentVolumeClaim'].string('claimName', None)}"
            if name not in self._claims:
                self.report_missing(f"PersistentVolumeClaim {name}", problems)
                return None
            return self._resolve_claim(name, self._claims[name], problems)
        if "ephemeral" in entry:
            name = f"{namespace}/{pod_name}-{entry.string('name')}"
            if name in self._claims:
                return self._resolve_claim(name, self._claims[name], problems)
            return self.resolve_claim_template(entry["ephemeral"]["volumeClaimTemplate"], problems)
        return _parse_in_tree_volume(entry)

    def resolve_claim_template(self, template: Fields, problems: list[str]) -> Volume:
        """Return the volume that each pod will get from a claim template."""
        return self._resolve_claim("", _parse_claim(template), problems)

    def _resolve_claim(self, name: str, claim: _VolumeClaim, problems: list[str]) -> Volume:
        if claim.is_deleting:
            problems.append(f"PersistentVolumeClaim {name} is being deleted")
        if claim.volume_name:
            if claim.volume_name not in self._volumes:
                self.report_missing(f"PersistentVolume {claim.volume_name}", problems)
            volume = self._volumes.get(claim.volume_name, Volume(name))
            return volume._replace(exclusive=claim.is_exclusive)

        needs_premade_volume = f"volume claim {name or 'template'} needs a pre-made volume, which is not modelled"
        if claim.storage_class == "":
            problems.append(needs_premade_volume)
            return Volume(name, exclusive=claim.is_exclusive)
        storage_class = self._classes.get(claim.storage_class)
        if storage_class is None:
            is_default = claim.storage_class is None
            description = "a default StorageClass" if is_default else f"StorageClass {claim.storage_class!r}"
            self.report_missing(description, problems)
            return Volume(name, exclusive=claim.is_exclusive)
        # The scheduler applies no default: a stored claim that names no class must be bound before its pod.
        waits_for_pod = storage_class.waits_for_first_consumer and claim.storage_class is not None
        if not storage_class.has_provisioner:
            problems.append(needs_premade_volume)
        elif self.complete and name and not waits_for_pod:
            problems.append(f"PersistentVolumeClaim {name} is not bound yet")
        return storage_class.volume._replace(name=name, exclusive=claim.is_exclusive)


def _parse_claim(claim: Fields) -> _VolumeClaim:
    spec = claim["spec"]
    return _VolumeClaim(
        volume_name=spec.string("volumeName"),
        storage_class=read_storage_class(claim),
        is_exclusive="ReadWriteOncePod" in spec.strings("accessModes"),
        is_deleting="deletionTimestamp" in claim["metadata"],
    )


def _parse_in_tree_volume(source: Fields) -> Volume | None:
    for plugin in _IN_TREE_PLUGINS:
        if plugin.source_field in source:
            volume_id = source[plugin.source_field].string(plugin.id_field)
            return Volume(f"{plugin.csi_driver}/{volume_id}", plugin.csi_driver)
    return None


def _parse_persistent_volume(name: str, fields: Fields) -> Volume:
    spec = fields["spec"]
    label_term = _parse_topology_labels(fields["metadata"].labels("labels"))
    affinity_terms = parse_node_selector_terms(spec["nodeAffinity"]["required"])
    # A node must match the labels, and any one term of the affinity.
    topology = tuple(normalize_term(term) + label_term for term in affinity_terms)
    if label_term and not affinity_terms:
        topology = (label_term,)
    volume = _parse_in_tree_volume(spec) or Volume(name, spec["csi"].string("driver"))
    return volume._replace(topology=topology)


def _parse_topology_labels(labels: Labels) -> Term:
    """A volume that spans several zones joins their names with two underscores."""
    return tuple(
        Requirement(normalize_label(key), "In", tuple(labels[key].split("__")))
        for key in _VOLUME_TOPOLOGY_LABELS
        if key in labels
    )


def _parse_storage_class(fields: Fields) -> _StorageClass:
    provisioner = fields.string("provisioner")
    topology = tuple(normalize_term(_parse_topology_term(term)) for term in fields.items("allowedTopologies"))
    return _StorageClass(
        volume=Volume("", _CSI_DRIVERS.get(provisioner, provisioner), topology),
        waits_for_first_consumer=fields.string("volumeBindingMode") == "WaitForFirstConsumer",
        has_provisioner=provisioner != "kubernetes.io/no-provisioner",
        created=str(fields["metadata"].raw.get("creationTimestamp") or _NOT_YET_CREATED),
    )


def _parse_topology_term(term: Fields) -> Term:
    return tuple(
        Requirement(expression.string("key", None), "In", expression.strings("values"))
        for expression in term.items("matchLabelExpressions")
    )


def _parse_runtime_class(fields: Fields) -> RuntimeClass:
    scheduling = fields["scheduling"]
    return RuntimeClass(
        overhead=fields["overhead"].resources("podFixed"),
        node_selector=match_labels(scheduling.labels("nodeSelector")),
        tolerations=parse_tolerations(scheduling),
    )
