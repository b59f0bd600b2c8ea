"""Joining a cluster to a hub, and taking it out again."""

import asyncio
import re
from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import yaml

from servicescale.api.errors import INSTALL_CRDS, InputError, UserError
from servicescale.api.keys import Json, Key
from servicescale.api.member_cluster import DEFAULT_KUBECONFIG_KEY, MAX_MEMBER_NAME, REGION_LABEL, MemberCluster
from servicescale.api.model import API_VERSION, GROUP
from servicescale.federation.permissions import build_member_rules
from servicescale.operations import objects
from servicescale.operations.reporting import Reporter
from servicescale.runtime.client import Api
from servicescale.runtime.kubeconfig import ClusterSection
from servicescale.runtime.resources import MEMBER_CLUSTERS, NAMESPACES, NODES, SECRETS, SERVICE_DEPLOYMENTS, Resource

SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
CLUSTER_ROLES = Resource("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles", namespaced=False)
CLUSTER_ROLE_BINDINGS = Resource(CLUSTER_ROLES.api_version, "ClusterRoleBinding", "clusterrolebindings", False)

# On all that `join` makes. Nothing without it is overwritten or deleted.
_JOINED_AS = f"{GROUP}/joined-as"
# On the MemberCluster: the context that `leave` uses by default, and the uid by which it knows the right cluster.
_MEMBER_CONTEXT = f"{GROUP}/member-context"
_ACCOUNT_UID = f"{GROUP}/account-uid"
# Every cluster has this namespace, and only its administrators can read the token there.
_ACCOUNT_NAMESPACE = "kube-system"
_MEMBER_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?")
_MAX_TOKEN_SECONDS = 30
_POLL_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class JoinRequest:
    name: str
    # The hub's --federation-namespace.
    namespace: str
    member_context: str
    # How the hub reaches the member's API server.
    cluster: ClusterSection
    labels: Mapping[str, str] = field(default_factory=dict)


def check_member_name(name: str) -> None:
    if len(name) > MAX_MEMBER_NAME or not _MEMBER_NAME.fullmatch(name):
        raise InputError(f"a member's name is at most {MAX_MEMBER_NAME} lower-case letters, digits, '-' or '.'")


async def join_member(hub: Api, member: Api, request: JoinRequest) -> Json:
    """Return the MemberCluster. Joining again repairs whatever is missing."""
    name = request.name
    if not request.cluster.server.startswith("https://"):
        raise InputError(f"the hub sends its token only over https, and the server is {request.cluster.server}")
    await _require_kind(hub, MEMBER_CLUSTERS, "the hub")
    await _require_kind(member, SERVICE_DEPLOYMENTS, f"the cluster of context {request.member_context}")
    secret_key = Key(request.namespace, f"servicescale-member-{name}")
    await _refuse_conflicts(hub, member, name, secret_key)

    labels = dict(request.labels)
    if REGION_LABEL not in labels and not await hub.find(MEMBER_CLUSTERS, Key("", name)):
        labels |= await _read_region_label(member)
    manifest: Json = {
        "metadata": {"name": name, "labels": labels, "annotations": {_MEMBER_CONTEXT: request.member_context}},
        "spec": {"kubeconfigSecretRef": secret_key._asdict() | {"key": DEFAULT_KUBECONFIG_KEY}},
    }
    # A label that the hub refuses should fail the command before the member has an account.
    await _write_cluster(replace(hub, dry_run=True), manifest)

    account_uid, token = await _create_account(member, name)
    if not await hub.find(NAMESPACES, Key("", request.namespace)):
        await hub.create(NAMESPACES, {"metadata": {"name": request.namespace}})
    kubeconfig = b64encode(_build_kubeconfig(request, token).encode()).decode()
    await hub.apply(
        SECRETS, {"metadata": _build_metadata(secret_key, name), "data": {DEFAULT_KUBECONFIG_KEY: kubeconfig}}
    )
    manifest["metadata"]["annotations"][_ACCOUNT_UID] = account_uid
    return await _write_cluster(hub, manifest)


async def read_member(hub: Api, name: str) -> MemberCluster:
    return MemberCluster.parse(await objects.require(hub, MEMBER_CLUSTERS, Key("", name)))


def find_join_context(cluster: MemberCluster) -> str | None:
    return cluster.metadata.annotations.get(_MEMBER_CONTEXT)


async def check_account(member: Api, cluster: MemberCluster) -> None:
    """Raise unless this is the cluster that was joined. Another may have the same context name, or account name."""
    if not await _has_account_of(member, cluster):
        raise UserError(f"{member.credentials.server} does not have the account that was made for {cluster.name}")


async def remove_from_hub(hub: Api, cluster: MemberCluster, reporter: Reporter) -> None:
    await hub.delete(MEMBER_CLUSTERS, cluster.metadata.key, {"preconditions": {"uid": cluster.metadata.uid}})
    reference = cluster.spec.kubeconfig_secret_ref
    key = Key(reference.namespace, reference.name)
    if not await _delete_if_ours(hub, SECRETS, key, cluster.name):
        reporter.info(f"Secret {key} was not made by `cluster join`, and stays.")


async def remove_account(member: Api, name: str) -> None:
    for resource, key in _list_account_objects(name):
        await _delete_if_ours(member, resource, key, name)


def describe_account(name: str) -> str:
    key = _build_account_key(name)
    return f"the ServiceAccount and Secret {key}, and the ClusterRole and ClusterRoleBinding {key.name}"


async def _require_kind(api: Api, resource: Resource, subject: str) -> None:
    if not any(entry["name"] == resource.plural for entry in await api.discover(API_VERSION)):
        raise UserError(f"{subject} lacks the servicescale CRDs; {INSTALL_CRDS}")


async def _refuse_conflicts(hub: Api, member: Api, name: str, secret_key: Key) -> None:
    existing = await hub.find(MEMBER_CLUSTERS, Key("", name))
    if existing and not await _has_account_of(member, MemberCluster.parse(existing)):
        problem = f"MemberCluster {name} exists, and `cluster join` did not make it for this cluster"
        raise UserError(f"{problem}; choose another name, or run `servicescale cluster leave {name}` first")
    wanted = [(hub, SECRETS, secret_key), *((member, resource, key) for resource, key in _list_account_objects(name))]
    for api, resource, key in wanted:
        raw = await api.find(resource, key)
        if raw and not _is_ours(raw, name):
            raise UserError(f"{resource.kind} {key} exists in {api.credentials.server}, and is not ours to overwrite")


async def _has_account_of(member: Api, cluster: MemberCluster) -> bool:
    account = await member.find(SERVICE_ACCOUNTS, _build_account_key(cluster.name))
    return account is not None and account["metadata"]["uid"] == cluster.metadata.annotations.get(_ACCOUNT_UID)


async def _read_region_label(member: Api) -> dict[str, str]:
    """Return the region label of the cluster's nodes, if they all agree."""
    nodes = await member.list_all(NODES, params={"labelSelector": REGION_LABEL})
    regions = {node["metadata"]["labels"][REGION_LABEL] for node in nodes}
    return {REGION_LABEL: regions.pop()} if len(regions) == 1 else {}


async def _write_cluster(hub: Api, manifest: Json) -> Json:
    """A merge keeps the labels of an earlier join, which an apply would drop."""
    key = Key.of(manifest)
    if await hub.find(MEMBER_CLUSTERS, key):
        return await hub.merge_patch(MEMBER_CLUSTERS, key, manifest)
    return await hub.create(MEMBER_CLUSTERS, {"apiVersion": API_VERSION, "kind": MEMBER_CLUSTERS.kind, **manifest})


async def _create_account(member: Api, name: str) -> tuple[str, str]:
    """Return the account's uid and its token, which lasts until its Secret is deleted."""
    key = _build_account_key(name)
    cluster_scoped = _build_metadata(Key("", key.name), name)
    account = await member.apply(SERVICE_ACCOUNTS, {"metadata": _build_metadata(key, name)})
    await member.apply(CLUSTER_ROLES, {"metadata": cluster_scoped, "rules": build_member_rules()})
    binding = {
        "metadata": cluster_scoped,
        "roleRef": {"apiGroup": CLUSTER_ROLES.group, "kind": CLUSTER_ROLES.kind, "name": key.name},
        "subjects": [{"kind": SERVICE_ACCOUNTS.kind, **key._asdict()}],
    }
    await member.apply(CLUSTER_ROLE_BINDINGS, binding)
    metadata = _build_metadata(key, name) | {"annotations": {"kubernetes.io/service-account.name": key.name}}
    await member.apply(SECRETS, {"metadata": metadata, "type": "kubernetes.io/service-account-token"})
    return account["metadata"]["uid"], await _wait_for_token(member, key)


async def _wait_for_token(member: Api, key: Key) -> str:
    for _ in range(round(_MAX_TOKEN_SECONDS / _POLL_SECONDS)):
        secret = await member.find(SECRETS, key) or {}
        if token := (secret.get("data") or {}).get("token"):
            return b64decode(token).decode()
        await asyncio.sleep(_POLL_SECONDS)
    raise UserError(f"the member's controller manager put no token in Secret {key} in {_MAX_TOKEN_SECONDS} s")


def _build_kubeconfig(request: JoinRequest, token: str) -> str:
    """It holds nothing of the credentials of the person who joins the cluster."""
    kept = {"server", "tls_server_name", "insecure_skip_tls_verify", "certificate_authority_data"}
    cluster = request.cluster.model_dump(by_alias=True, exclude_defaults=True, include=kept)
    if authority_file := request.cluster.certificate_authority:
        cluster["certificate-authority-data"] = b64encode(Path(authority_file).read_bytes()).decode()
    name = request.name
    return yaml.safe_dump(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
        }
    )


async def _delete_if_ours(api: Api, resource: Resource, key: Key, name: str) -> bool:
    """Return False if the object is someone else's."""
    raw = await api.find(resource, key)
    if raw is None:
        return True
    if not _is_ours(raw, name):
        return False
    await api.delete(resource, key, {"preconditions": {"uid": raw["metadata"]["uid"]}})
    return True


def _list_account_objects(name: str) -> list[tuple[Resource, Key]]:
    """In the order that they are deleted: the permissions go first."""
    key = _build_account_key(name)
    cluster_scoped = Key("", key.name)
    return [
        (CLUSTER_ROLE_BINDINGS, cluster_scoped),
        (CLUSTER_ROLES, cluster_scoped),
        (SECRETS, key),
        (SERVICE_ACCOUNTS, key),
    ]


def _build_account_key(name: str) -> Key:
    return Key(_ACCOUNT_NAMESPACE, f"servicescale-hub-{name}")


def _build_metadata(key: Key, name: str) -> Json:
    scope = {"namespace": key.namespace} if key.namespace else {}
    return {**scope, "name": key.name, "labels": {_JOINED_AS: name}}


def _is_ours(raw: Json, name: str) -> bool:
    return bool((raw["metadata"].get("labels") or {}).get(_JOINED_AS) == name)
