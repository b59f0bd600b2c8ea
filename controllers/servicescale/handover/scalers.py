"""HorizontalPodAutoscalers and KEDA's ScaledObjects: what each scales, and whether it can be repointed."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from servicescale.api.keys import Json, Key
from servicescale.handover.applied import find_appliers
from servicescale.runtime.client import Api
from servicescale.runtime.resources import (
    DEPLOYMENTS,
    HPAS,
    SCALED_OBJECTS,
    SERVICE_DEPLOYMENTS,
    SERVICE_SCALES,
    Resource,
)
from servicescale.workloads.kinds import WORKLOAD_RESOURCES
from servicescale.workloads.owners import find_controller_reference
from servicescale.workloads.refs import WorkloadRef

SCALER_RESOURCES = (HPAS, SCALED_OBJECTS)
_TRIGGER_AUTHENTICATIONS = Resource("keda.sh/v1alpha1", "TriggerAuthentication", "triggerauthentications")
_CLUSTER_TRIGGER_AUTHENTICATIONS = Resource(
    "keda.sh/v1alpha1", "ClusterTriggerAuthentication", "clustertriggerauthentications", namespaced=False
)
AUTHENTICATION_RESOURCES = {
    _TRIGGER_AUTHENTICATIONS.kind: _TRIGGER_AUTHENTICATIONS,
    _CLUSTER_TRIGGER_AUTHENTICATIONS.kind: _CLUSTER_TRIGGER_AUTHENTICATIONS,
}
_SCALED_KINDS = {resource.kind for resource in (*WORKLOAD_RESOURCES, SERVICE_SCALES, SERVICE_DEPLOYMENTS)}
# KEDA puts this on the HPA that it creates for a ScaledObject.
_SCALED_OBJECT_LABEL = "scaledobject.keda.sh/name"
# With these, KEDA assumes the identity of the target's pods.
_POD_IDENTITY_PROVIDERS = ("aws-eks", "aws-kiam")
# The value of a trigger's setting with such a name is the name of a variable in the target's container.
_ENV_SETTING_SUFFIXES = ("FromEnv", "FromEnvFile")
# An older KEDA ignores `podIdentity.roleArn` if the target has no pod template.
_MIN_KEDA_FOR_ROLE_ARN = (2, 20)
_VERSION_LABEL = "app.kubernetes.io/version"


class AuthenticationRef(NamedTuple):
    kind: str
    key: Key


class ScalerOwner(NamedTuple):
    kind: str
    name: str


class KedaVersion(NamedTuple):
    major: int
    minor: int


class PodTemplateUse(NamedTuple):
    setting: str
    remedy: str


@dataclass(frozen=True, slots=True, eq=False)
class Scaler:
    resource: Resource
    raw: Json

    @property
    def key(self) -> Key:
        return Key.of(self.raw)

    @property
    def target(self) -> WorkloadRef:
        ref = self.raw.get("spec", {}).get("scaleTargetRef") or {}
        api_version = ref.get("apiVersion") or ""
        kind = ref.get("kind") or ""
        if self.resource is SCALED_OBJECTS:
            # KEDA's defaults.
            api_version = api_version or DEPLOYMENTS.api_version
            kind = kind or DEPLOYMENTS.kind
        group = api_version.rpartition("/")[0]
        return WorkloadRef(group, kind, Key(self.key.namespace, ref.get("name", "")))

    @property
    def owner(self) -> ScalerOwner | None:
        """The object whose controller writes this scaler, and would undo an edit."""
        metadata = self.raw["metadata"]
        if controller := find_controller_reference(metadata):
            return ScalerOwner(controller["kind"], controller["name"])
        scaled_object = (metadata.get("labels") or {}).get(_SCALED_OBJECT_LABEL)
        if scaled_object and self.resource is HPAS:
            return ScalerOwner(SCALED_OBJECTS.kind, scaled_object)
        for reference in metadata.get("ownerReferences") or ():
            # Some operators do not set `controller`. A reference to the workload only has the scaler deleted with it.
            if reference["kind"] not in _SCALED_KINDS | {self.target.kind}:
                return ScalerOwner(reference["kind"], reference["name"])
        return None

    @property
    def is_managed_by_keda(self) -> bool:
        return self.owner is not None and self.owner.kind == SCALED_OBJECTS.kind

    @property
    def _triggers(self) -> list[Json]:
        return self.raw.get("spec", {}).get("triggers") or []

    @property
    def authentication_refs(self) -> list[AuthenticationRef]:
        refs = []
        for trigger in self._triggers:
            if ref := trigger.get("authenticationRef"):
                kind = ref.get("kind") or _TRIGGER_AUTHENTICATIONS.kind
                namespace = self.key.namespace if kind == _TRIGGER_AUTHENTICATIONS.kind else ""
                refs.append(AuthenticationRef(kind, Key(namespace, ref.get("name", ""))))
        return refs

    def find_pod_template_use(
        self, authentication_specs: Mapping[AuthenticationRef, Json], keda_version: KedaVersion | None
    ) -> PodTemplateUse | None:
        """Return what KEDA needs the target's pod template for. A ServiceScale has none."""
        for trigger in self._triggers:
            for name, value in (trigger.get("metadata") or {}).items():
                if name.endswith(_ENV_SETTING_SUFFIXES) and value:
                    return PodTemplateUse(name, "use a TriggerAuthentication with secretTargetRef")
        for ref in self.authentication_refs:
            if use := _find_authentication_use(authentication_specs.get(ref, {}), keda_version):
                return PodTemplateUse(f"the {use.setting} of {ref.kind} {ref.key.name}", use.remedy)
        return None

    def build_patch(self, target_ref: Json) -> Json:
        """Return a manifest that repoints this scaler. It serves as a merge patch."""
        return {
            "apiVersion": self.resource.api_version,
            "kind": self.resource.kind,
            "metadata": self.key._asdict(),
            "spec": {"scaleTargetRef": target_ref},
        }

    async def repoint(self, api: Api, target_ref: Json) -> None:
        patch = {"metadata": {"uid": self.raw["metadata"]["uid"]}, "spec": {"scaleTargetRef": target_ref}}
        await api.merge_patch(self.resource, self.key, patch)

    def advise_manifest_change(self, target_ref: Json) -> str:
        """Say what the scaler's manifest must hold after `repoint`. Return nothing if no tool applies one."""
        if not find_appliers(self.raw, "scaleTargetRef"):
            return ""
        return (
            f"the manifest of {self} must have the scaleTargetRef {format_target_ref(target_ref)},"
            " or its next apply fails or undoes this"
        )

    def __str__(self) -> str:
        return f"{self.resource.kind} {self.key.name}"


def format_target_ref(target_ref: Json) -> str:
    """Return it as YAML on one line."""
    fields = ", ".join(f"{field}: {value}" for field, value in target_ref.items())
    return f"{{{fields}}}"


def find_keda_version(scaled_object: Scaler, scalers: Iterable[Scaler]) -> KedaVersion | None:
    """Return the version that KEDA has labelled this ScaledObject's HPA with, if that HPA is among the scalers."""
    # KEDA copies the ScaledObject's labels over its own, and a chart's label holds the application's version.
    if _VERSION_LABEL in (scaled_object.raw["metadata"].get("labels") or {}):
        return None
    for scaler in scalers:
        if scaler.owner == ScalerOwner(SCALED_OBJECTS.kind, scaled_object.key.name):
            label = (scaler.raw["metadata"].get("labels") or {}).get(_VERSION_LABEL, "")
            if match := re.match(r"v?(\d+)\.(\d+)", label):
                return KedaVersion(int(match[1]), int(match[2]))
    return None


def _find_authentication_use(spec: Json, keda_version: KedaVersion | None) -> PodTemplateUse | None:
    if spec.get("env"):
        return PodTemplateUse("env", "use secretTargetRef or configMapTargetRef")
    identity = spec.get("podIdentity") or {}
    secret_manager_identity = (spec.get("awsSecretManager") or {}).get("podIdentity") or {}
    if _is_workload_identity(identity):
        return PodTemplateUse("podIdentity", "use KEDA's own identity")
    if _is_workload_identity(secret_manager_identity):
        return PodTemplateUse("awsSecretManager.podIdentity", "use KEDA's own identity or a roleArn")
    supports_role_arn = keda_version is not None and keda_version >= _MIN_KEDA_FOR_ROLE_ARN
    if identity.get("roleArn") and not supports_role_arn:
        remedy = f"upgrade to KEDA 2.20, and let its HPA show that version in the label {_VERSION_LABEL}"
        return PodTemplateUse("podIdentity.roleArn", remedy)
    return None


def _is_workload_identity(identity: Json) -> bool:
    return identity.get("provider") in _POD_IDENTITY_PROVIDERS or identity.get("identityOwner") == "workload"
