"""The flags and configuration files of each control plane component.

Paths are relative to the private directory, which is every component's working directory, because the path of a Unix
socket is limited to about 100 bytes.
"""

import json
import secrets
import ssl
from contextlib import closing
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from typing import Self

from servicescale.sandbox.credentials import Authority, write_kubeconfig, write_secret, write_signing_key
from servicescale.sandbox.directory import SandboxDirectory
from servicescale.sandbox.options import Options

EGRESS_SOCKET = "egress.sock"
# etcd wants host:port even for a Unix socket, and uses the whole host:port as the file name.
_ETCD_CLIENT_URL = "unix://etcd-client:0"
_ETCD_PEER_URL = "unix://etcd-peer:0"
_ADMIN_USER = "admin"
# The components need no group: the default RBAC bindings name their users.
_USERS = (_ADMIN_USER, "system:kube-controller-manager", "system:kube-scheduler")
_READYZ_TIMEOUT_SECONDS = 5


@dataclass(frozen=True, slots=True)
class ControlPlaneCredentials:
    directory: SandboxDirectory
    authority: Authority
    # Bearer tokens by user name.
    tokens: dict[str, str]

    @classmethod
    def create(cls, directory: SandboxDirectory) -> Self:
        """Write the certificates, keys and tokens that the API server's flags name."""
        authority = Authority.create()
        directory.ca_file.write_bytes(authority.pem)
        (directory.private / "ca.crt").write_bytes(authority.pem)
        authority.issue(directory.private, "apiserver")
        authority.issue(directory.private, "aggregator")
        write_signing_key(directory.private / "service-accounts.key")

        tokens = {user: secrets.token_urlsafe(32) for user in _USERS}
        write_secret(directory.private / "tokens.csv", _format_token_file(tokens))
        return cls(directory, authority, tokens)

    def write_kubeconfigs(self, server: str, name: str) -> None:
        for user, token in self.tokens.items():
            if user == _ADMIN_USER:
                path = self.directory.kubeconfig
            else:
                component = user.removeprefix("system:")
                path = self.directory.private / f"{component}.kubeconfig"
            write_kubeconfig(path, server, self.authority.pem, token, name)


def _format_token_file(tokens: dict[str, str]) -> str:
    """Format the API server's static token file, whose columns are token, user, uid and an optional group."""
    rows = []
    for user, token in tokens.items():
        columns = [token, user, user]
        if user == _ADMIN_USER:
            columns.append("system:masters")
        rows.append(",".join(columns))
    return "\n".join(rows)


def write_egress_config(directory: SandboxDirectory) -> None:
    """Route the API server's outgoing connections through the egress proxy."""
    connection = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": EGRESS_SOCKET}}}
    config = {
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [
            {"name": "cluster", "connection": connection},
            {"name": "controlplane", "connection": connection},
        ],
    }
    (directory.private / "egress.json").write_text(json.dumps(config))


def build_etcd_flags() -> list[str]:
    return [
        "--data-dir=etcd",
        f"--listen-client-urls={_ETCD_CLIENT_URL}",
        f"--advertise-client-urls={_ETCD_CLIENT_URL}",
        f"--listen-peer-urls={_ETCD_PEER_URL}",
        f"--initial-advertise-peer-urls={_ETCD_PEER_URL}",
        f"--initial-cluster=default={_ETCD_PEER_URL}",
        "--enable-grpc-gateway=false",
        "--unsafe-no-fsync",
        # A single member still waits out part of an election timeout before it serves.
        "--heartbeat-interval=20",
        "--election-timeout=100",
        "--logger=zap",
        "--log-level=warn",
    ]


def build_apiserver_flags(port: int, options: Options) -> list[str]:
    flags = [
        f"--etcd-servers={_ETCD_CLIENT_URL}",
        "--bind-address=127.0.0.1",
        f"--secure-port={port}",
        # A loopback address may be advertised only if nothing publishes it as the `kubernetes` Service's endpoint.
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--egress-selector-config-file=egress.json",
        "--tls-cert-file=apiserver.crt",
        "--tls-private-key-file=apiserver.key",
        "--proxy-client-cert-file=aggregator.crt",
        "--proxy-client-key-file=aggregator.key",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=service-accounts.key",
        "--service-account-signing-key-file=service-accounts.key",
        "--allow-privileged",
        "--profiling=false",
    ]
    if options.enforce_owner_permissions:
        flags.append("--enable-admission-plugins=OwnerReferencesPermissionEnforcement")
    if not options.controller_manager:
        # These plugins rely on the controller manager to create each namespace's default ServiceAccount,
        # and to remove a new node's not-ready taint.
        flags.append("--disable-admission-plugins=ServiceAccount,TaintNodesByCondition")
    return flags


def build_controller_manager_flags() -> list[str]:
    return [
        *_build_client_flags("kube-controller-manager"),
        # Each controller acts under its own account, as on a real cluster: admission policies see the true caller.
        "--use-service-account-credentials",
        "--root-ca-file=ca.crt",
        # Without the key, nothing fills the Secrets that ask for a ServiceAccount's token.
        "--service-account-private-key-file=service-accounts.key",
        "--horizontal-pod-autoscaler-sync-period=1s",
        # This etcd cannot serve streaming lists, so every informer would start with a failed request.
        "--feature-gates=WatchListClient=false",
        "--flex-volume-plugin-dir=volume-plugins",
    ]


def build_scheduler_flags() -> list[str]:
    return _build_client_flags("kube-scheduler")


def _build_client_flags(component: str) -> list[str]:
    return [
        f"--kubeconfig={component}.kubeconfig",
        "--secure-port=0",
        # Each component has one replica, which would lose its Lease and exit whenever the API server restarts.
        "--leader-elect=false",
        "--kube-api-qps=1000",
        "--kube-api-burst=2000",
    ]


def is_apiserver_ready(server: str, ca_file: Path) -> bool:
    address = server.removeprefix("https://")
    try:
        tls = ssl.create_default_context(cafile=ca_file)
        connection = HTTPSConnection(address, timeout=_READYZ_TIMEOUT_SECONDS, context=tls)
        with closing(connection):
            connection.request("GET", "/readyz")
            return connection.getresponse().status == HTTPStatus.OK
    except (OSError, HTTPException):
        return False
