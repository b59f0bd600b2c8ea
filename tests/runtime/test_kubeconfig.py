"""What a server on loopback receives under each kubeconfig, and which kubeconfigs are refused."""

import asyncio
import json
import ssl
from base64 import b64encode, urlsafe_b64encode
from pathlib import Path

import pytest
import yaml
from aiohttp import web

from servicescale.api.errors import InputError
from servicescale.runtime import credentials
from servicescale.runtime.client import connect
from servicescale.runtime.kubeconfig import UserSection, read_context
from servicescale.sandbox.credentials import Authority

V1 = "client.authentication.k8s.io/v1"
# The question marks and tildes become `_` and `-` in base64url.
JWT = "e30." + urlsafe_b64encode(b'{"exp": 99999999999, "name": "??????~~~~~~"}').decode().rstrip("=") + ".c2ln"


@pytest.fixture(scope="module")
def authority():
    return Authority.create()


def write_config(directory, user, **cluster):
    document = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:1"} | cluster}],
        "users": [{"name": "a", "user": user}],
    }
    (directory / "config").write_text(yaml.safe_dump(document))
    return directory / "config"


def write_plugin(directory, script="", status=None, **fields):
    reply = json.dumps({"apiVersion": V1, "kind": "ExecCredential", "status": status or {"token": "from-plugin"}})
    (directory / "plugin").write_text(f"#!/bin/sh\n{script}\nprintf %s '{reply}'\n")
    (directory / "plugin").chmod(0o700)
    return {"exec": {"apiVersion": V1, "command": "./plugin", "env": None} | fields}


@pytest.fixture
def send(tmp_path, authority):
    """Return a function that makes a request as a user, and returns the headers that say who that is."""
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=authority.pem.decode())
    tls.verify_mode = ssl.CERT_OPTIONAL
    key_pair = authority.issue(tmp_path, "server")
    tls.load_cert_chain(key_pair.certificate, key_pair.key)
    (tmp_path / "ca.crt").write_bytes(authority.pem)

    async def echo(request):
        names = ("Authorization", "Impersonate")
        return web.json_response({"headers": [pair for pair in request.headers.items() if pair[0].startswith(names)]})

    async def exchange(user, scheme, cluster):
        runner = web.ServerRunner(web.Server(echo))
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls if scheme == "https" else None).start()
            cluster = cluster | {"server": f"{scheme}://127.0.0.1:{runner.addresses[0][1]}"}
            async with connect(write_config(tmp_path, user, **cluster, **{"certificate-authority": "ca.crt"})) as api:
                reply = await api.read("/version")
            return [": ".join(pair) for pair in reply["headers"]]
        finally:
            await runner.cleanup()

    return lambda user, scheme="https", **cluster: asyncio.run(exchange(user, scheme, cluster))


def test_impersonation_is_sent(send):
    user = {"token": "admin", "as": "viewer", "as-uid": "7", "as-groups": ["a", "b"]}
    assert send(user | {"as-user-extra": {"example.com/scope": ["x", "y"]}}) == [
        "Authorization: Bearer admin",
        "Impersonate-User: viewer",
        "Impersonate-Uid: 7",
        "Impersonate-Group: a",
        "Impersonate-Group: b",
        "Impersonate-Extra-example.com%2Fscope: x",
        "Impersonate-Extra-example.com%2Fscope: y",
    ]


def test_no_credentials_are_sent_without_tls(send):
    assert send({"token": "admin", "as": "viewer"}, scheme="http") == ["Impersonate-User: viewer"]


@pytest.mark.parametrize(
    ("user", "authorization"),
    [
        ({"token": "inline", "tokenFile": "token"}, "Bearer from-file"),
        ({"token": "inline", "tokenFile": "absent"}, "Bearer inline"),
        ({"token": "inline", "exec": {"apiVersion": V1, "command": "./absent"}}, "Bearer inline"),
        ({"username": "a", "password": "b", "token": ""}, "Basic YTpi"),
        ({"auth-provider": {"name": "oidc", "config": {"id-token": JWT}}}, f"Bearer {JWT}"),
    ],
)
def test_the_credential_is_chosen_as_kubectl_does(tmp_path, send, user, authorization):
    (tmp_path / "token").write_text("from-file\n")
    assert send(user) == [f"Authorization: {authorization}"]


def test_a_plugin_beside_the_kubeconfig_is_seen_and_is_told_of_the_cluster(tmp_path, send, authority, capfd):
    script = 'echo "$PROMPT" >&2; echo "$KUBERNETES_EXEC_INFO" > "$0.info"'
    user = write_plugin(tmp_path, script, provideClusterInfo=True, env=[{"name": "PROMPT", "value": "Log in"}])
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "east"}}]
    assert send(user, extensions=extensions) == ["Authorization: Bearer from-plugin"]
    assert capfd.readouterr().err == "Log in\n"
    spec = json.loads((tmp_path / "plugin.info").read_text())["spec"]
    assert spec["cluster"].pop("server").startswith("https://127.0.0.1:")
    cluster = {"certificate-authority-data": b64encode(authority.pem).decode(), "config": {"audience": "east"}}
    assert spec == {"interactive": False, "cluster": cluster}


@pytest.mark.parametrize(("expiry", "runs"), [(None, 1), ("2999-01-01T00:00:00Z", 1), ("2001-01-01T00:00:00Z", 2)])
def test_a_plugin_runs_again_only_once_its_token_has_expired(tmp_path, send, monkeypatch, expiry, runs):
    monkeypatch.setattr(credentials, "_REREAD_SECONDS", -1)
    # Connecting loads the credentials, and the one request loads them again.
    send(write_plugin(tmp_path, 'echo >> "$0.runs"', {"token": "a", "expirationTimestamp": expiry}))
    assert len((tmp_path / "plugin.runs").read_text()) == runs


def open_config(path):
    async def main():
        async with connect(path):
            pass

    asyncio.run(main())


@pytest.mark.parametrize(
    ("user", "cluster", "cause"),
    [
        ({"as-groups": ["a"]}, {}, "user a: as-uid, as-groups and as-user-extra need `as`"),
        ({"as": "a", "as-groups": "b"}, {}, "user a: as-groups: Input should be a valid list"),
        ({"token": "secret", "username": "a"}, {}, "only one of a token and a username"),
        ({"client-certificate": "a"}, {}, "needs client-key"),
        ({"client-key-data": "-----BEGIN secret"}, {}, "user a: client-key-data: is not base64"),
        ({}, {"certificate-authority-data": "LS0tL"}, "cluster a: certificate-authority-data: is not base64"),
        ({"auth-provider": {"name": "azure"}}, {}, "azure is not supported"),
        ({"auth-provider": {"name": "oidc", "config": {"id-token": "secret"}}}, {}, "not a JWT"),
        ({"exec": {"apiVersion": V1, "command": "./absent", "installHint": "Get\nit"}}, {}, "cannot be run: .* Get it"),
        ({"exec": {"apiVersion": V1, "command": "./absent", "interactiveMode": "Always"}}, {}, "needs a terminal"),
        ({}, {"proxy-url": "socks5://127.0.0.1:1"}, "a socks5 proxy is not supported"),
        ({}, {"insecure-skip-tls-verify": "false"}, "insecure-skip-tls-verify: Input should be a valid boolean"),
        ({}, {"insecure-skip-tls-verify": True, "certificate-authority": "a"}, "only one of insecure"),
        ({}, {"server": "127.0.0.1:1"}, "must start with https://"),
    ],
)
def test_what_cannot_have_kubectls_meaning_is_refused(tmp_path, user, cluster, cause):
    with pytest.raises(InputError, match=cause) as raised:
        open_config(write_config(tmp_path, user, **cluster))
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("script", "status", "cause"),
    [
        ("exit 3", None, "failed with exit code 3"),
        ("echo Welcome", None, "did not print an ExecCredential"),
        ("", {"token": ""}, "neither a token nor a certificate"),
    ],
)
def test_a_plugin_that_gives_no_credential_is_an_error(tmp_path, script, status, cause):
    with pytest.raises(InputError, match=cause):
        open_config(write_config(tmp_path, write_plugin(tmp_path, script, status)))


def test_a_user_without_a_home_directory_needs_none(tmp_path, monkeypatch):
    def find_no_user(uid):
        raise KeyError(uid)

    monkeypatch.setattr("pwd.getpwuid", find_no_user)
    monkeypatch.delenv("HOME")
    open_config(write_config(tmp_path, {}))
    # The library calls this when it is imported.
    assert Path.home() == Path("/")


def test_a_user_that_no_file_defines_has_no_credentials(tmp_path):
    path = write_config(tmp_path, {"token": "secret"})
    path.write_text(path.read_text().replace("user: a", "user: none"))
    assert read_context([path], None).user == UserSection()
