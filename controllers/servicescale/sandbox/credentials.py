"""Throwaway certificates, keys and kubeconfigs."""

import os
from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import trustme
import yaml

from servicescale.sandbox.options import DEFAULT_NAME

_ORGANIZATION = "servicescale-sandbox"


@dataclass(frozen=True, slots=True)
class KeyPair:
    certificate: Path
    key: Path


@dataclass(frozen=True, slots=True)
class Authority:
    """A certificate authority whose key never reaches the disk."""

    ca: trustme.CA

    @classmethod
    def create(cls) -> Self:
        return cls(trustme.CA(path_length=0, organization_name=_ORGANIZATION))

    @property
    def pem(self) -> bytes:
        return self.ca.cert_pem.bytes()

    def issue(self, directory: Path, name: str, *hosts: str) -> KeyPair:
        """Write `name`.crt and `name`.key, valid for a client, and for a server on loopback or any of `hosts`."""
        leaf = self.ca.issue_cert("127.0.0.1", "localhost", *hosts, common_name=name, organization_name=_ORGANIZATION)
        key_pair = KeyPair(directory / f"{name}.crt", directory / f"{name}.key")
        leaf.cert_chain_pems[0].write_to_path(key_pair.certificate)
        write_secret(key_pair.key, leaf.private_key_pem.bytes().decode())
        return key_pair


def write_signing_key(path: Path) -> None:
    """Write a new ECDSA key, for signing ServiceAccount tokens."""
    # trustme generates a key only along with a certificate, which is discarded here.
    key_pem = trustme.CA().private_key_pem.bytes()
    write_secret(path, key_pem.decode())


def write_kubeconfig(path: Path, server: str, ca: bytes, token: str, name: str = DEFAULT_NAME) -> None:
    cluster = {"server": server, "certificate-authority-data": b64encode(ca).decode()}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": {"token": token}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    }
    write_secret(path, yaml.safe_dump(config, sort_keys=False))


def write_secret(path: Path, text: str) -> None:
    """Write a file that is never readable by another user."""
    path.unlink(missing_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with os.fdopen(descriptor, "w") as file:
        file.write(text)
