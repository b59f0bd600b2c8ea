"""Where the cluster is and who we are, from a kubeconfig or the pod's own service account."""

import asyncio
import json
import os
import time
from base64 import b64encode, urlsafe_b64decode
from contextlib import suppress
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass

from servicescale.api.errors import InputError, UserError
from servicescale.api.keys import Json
from servicescale.runtime.exec_plugin import ExecCredential, run_plugin
from servicescale.runtime.kubeconfig import AuthProviderSection, KubeContext, UserSection, read_context

if TYPE_CHECKING:
    import aiohttp

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
# As client-go does for a token file.
_REREAD_SECONDS = 60
# The library may have to ask an OIDC provider for a new token.
_MAX_LOAD_SECONDS = 120


class Credentials:
    """An authenticated HTTP session. Tokens are read again every minute, and at once after a 401."""

    server: str
    namespace: str
    in_cluster: bool
    session: "aiohttp.ClientSession"
    # The proxy and TLS server name, as arguments of each request.
    route: dict[str, Any]

    def __init__(self, kubeconfig: str | Path | None, context: str | None) -> None:
        # The headers of each request that say whom to act as.
        self.impersonation: list[tuple[str, str]] = []
        self._kubeconfig = str(kubeconfig or "")
        self._context = context
        self._lock = asyncio.Lock()
        self._token = ""
        self._loaded_at = 0.0
        self._was_rejected = False
        self._exec_credential: ExecCredential | None = None
        self._configuration: Any = None
        self._certificate = b""
        # A new client certificate needs a new session. Earlier sessions stay open for the watches that use them.
        self._sessions: list[aiohttp.ClientSession] = []

    async def get_auth_header(self) -> str:
        """Return the Authorization header, which is empty under a client certificate."""
        if self._needs_reload():
            async with self._lock:
                if self._needs_reload():
                    await self._reload()
        return self._token

    def reject(self, sent_at: float) -> None:
        """Note that a request sent at this monotonic time got a 401."""
        # A request from before the last reload says nothing about the present token.
        if sent_at >= self._loaded_at:
            self._was_rejected = True

    async def close(self) -> None:
        for session in self._sessions:
            await session.close()

    def _needs_reload(self) -> bool:
        if not self._sessions or self._was_rejected:
            return True
        return time.monotonic() - self._loaded_at > _REREAD_SECONDS

    async def _reload(self) -> None:
        try:
            await self._load()
            self._token = (self._configuration.api_key.get("BearerToken") or "").strip()
            self._open_session()
        except Exception as error:
            # A file caught in mid-rewrite must not stop a running controller: the last token may still be good.
            if not self._sessions:
                if isinstance(error, UserError):
                    raise
                raise InputError(f"cannot use the kubeconfig: {' '.join(str(error).split())}") from error
        self._loaded_at = time.monotonic()
        self._was_rejected = False

    async def _load(self) -> None:
        ensure_home()
        # Importing this takes most of a second, which commands that need no cluster should not pay.
        from kubernetes_asyncio import client, config

        configuration = client.Configuration()
        files = self._find_kubeconfigs()
        self.in_cluster = not files
        if files:
            context = read_context(files, self._context)
            document = _build_document(context, await self._resolve_user(context))
            async with asyncio.timeout(_MAX_LOAD_SECONDS):
                await config.load_kube_config_from_dict(document, client_configuration=configuration)
            # Keep to the first context, whatever `kubectl config use-context` does while we run.
            self._context = context.name
            self.namespace = context.namespace
            self.impersonation = context.user.build_impersonation_headers()
        else:
            config.load_incluster_config(client_configuration=configuration)
            self.namespace = _read_pod_namespace()
        self._configuration = configuration

    async def _resolve_user(self, context: KubeContext) -> Json:
        """Return the credentials that kubectl would send. The library's own choice among them differs."""
        user = context.user
        # kubectl sends no credentials without TLS.
        if not context.cluster.server.startswith("https://"):
            return {}
        certificate_fields = {"client_certificate", "client_certificate_data", "client_key", "client_key_data"}
        resolved = user.model_dump(by_alias=True, exclude_defaults=True, include=certificate_fields)
        if user.token or user.token_file:
            resolved["token"] = _read_token(user)
        elif user.username:
            resolved |= {"username": user.username, "password": user.password}
        elif user.auth_provider:
            resolved |= _resolve_oidc(user.auth_provider)
        elif user.exec and not user.has_certificate:
            credential = self._exec_credential
            if credential is None or credential.is_expired or self._was_rejected:
                credential = await run_plugin(user.exec, context.cluster)
                self._exec_credential = credential
            resolved = {
                "token": credential.token,
                "client-certificate-data": b64encode(credential.certificate.encode()).decode(),
                "client-key-data": b64encode(credential.key.encode()).decode(),
            }
            return {name: value for name, value in resolved.items() if value}
        return resolved

    def _find_kubeconfigs(self) -> list[Path]:
        return find_kubeconfigs(self._kubeconfig, may_use_service_account=not self._context)

    def _open_session(self) -> None:
        from kubernetes_asyncio.client.rest import RESTClientObject

        configuration = self._configuration
        certificate = Path(configuration.cert_file).read_bytes() if configuration.cert_file else b""
        if self._sessions and certificate == self._certificate:
            return
        # Python 3.13 would otherwise refuse the certificates of many working clusters.
        configuration.disable_strict_ssl_verification = True
        # The session would look the proxy up on a thread for each request, at a fifth of a controller's CPU.
        configuration.trust_env = False
        proxy = _check_proxy(configuration.proxy or _find_proxy(configuration.host))
        # No pool limit: the workers bound concurrency, and a lease renewal must never queue behind them.
        rest = RESTClientObject(configuration, maxsize=0)
        if not self._sessions:
            self.server = configuration.host.rstrip("/")
            self.route = {"proxy": proxy, "server_hostname": rest.server_hostname}
        self.session = rest.pool_manager
        self._certificate = certificate
        self._sessions.append(self.session)


def find_kubeconfigs(kubeconfig: str | None, *, may_use_service_account: bool = False) -> list[Path]:
    """Return the files that kubectl would read, or none if the pod's service account is to be used."""
    ensure_home()
    listed = kubeconfig or os.environ.get("KUBECONFIG", "")
    paths = [Path(part) for part in listed.split(os.pathsep) if part] or [Path.home() / ".kube" / "config"]
    # A pod's user may not be allowed into its home directory, and `is_file` would raise for that.
    existing = [path for path in paths if os.access(path, os.F_OK)]
    found = [path for path in existing if path.is_file() and path.stat().st_size]
    can_use_service_account = may_use_service_account and not listed and "KUBERNETES_SERVICE_HOST" in os.environ
    if found or can_use_service_account:
        return found
    names = [f"{path} (it is empty)" if path in existing and path.is_file() else str(path) for path in paths]
    raise UserError(
        f"no kubeconfig at {', '.join(names)}; "
        "name one with --kubeconfig, or start a local cluster with `servicescale sandbox up --dir DIR`"
    )


def ensure_home() -> None:
    """A pod's user may have no home directory, and the library needs one when it is imported."""
    try:
        Path.home()
    except RuntimeError:
        os.environ["HOME"] = "/"


def _read_token(user: UserSection) -> str:
    """The file comes first, since it is the one that is rotated."""
    if user.token_file and (not user.token or Path(user.token_file).is_file()):
        return Path(user.token_file).read_text().strip()
    return user.token


def _find_proxy(server: str) -> str | None:
    """Follow HTTPS_PROXY and NO_PROXY as kubectl does: never for loopback, and with CIDR ranges."""
    url = urlsplit(server)
    proxies = getproxies_environment()
    if url.hostname == "localhost" or proxy_bypass(url.netloc):
        return None
    with suppress(ValueError):
        address = ip_address(url.hostname or "")
        for entry in ("127.0.0.0/8", "::1", *proxies.get("no", "").split(",")):
            with suppress(ValueError):
                if address in ip_network(entry.strip(), strict=False):
                    return None
    return proxies.get(url.scheme)


def _read_pod_namespace() -> str:
    return _POD_NAMESPACE.read_text().strip()


def _check_proxy(proxy: str | None) -> str | None:
    if proxy is None:
        return None
    # Go takes a bare HOST:PORT for an HTTP proxy.
    url = proxy if "://" in proxy else f"http://{proxy}"
    scheme = urlsplit(url).scheme
    if scheme not in ("http", "https"):
        raise InputError(f"a {scheme} proxy is not supported; proxy-url or HTTPS_PROXY must be http:// or https://")
    return url


def _build_document(context: KubeContext, user: Json) -> Json:
    """Return a kubeconfig of this one context, from which the library sets up TLS and the Authorization header."""
    cluster = context.cluster.model_dump(by_alias=True, exclude_defaults=True)
    return {
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": cluster}],
        "users": [{"name": "only", "user": user}],
    }


def _resolve_oidc(provider: AuthProviderSection) -> Json:
    """Return the ID token while it lasts. The library, which misreads base64url, is left only to refresh it."""
    settings = dict(provider.config)
    token = settings.pop("id-token", "")
    if token and _read_jwt_expiry(token) > time.time():
        return {"token": token}
    if authority := settings.get("idp-certificate-authority"):
        settings["idp-certificate-authority-data"] = b64encode(Path(authority).read_bytes()).decode()
    return {"auth-provider": {"name": provider.name, "config": {"client-secret": "", **settings}}}


def _read_jwt_expiry(token: str) -> float:
    try:
        _, payload, _ = token.split(".")
        # A JWT has no padding, and the decoder ignores any surplus.
        return float(json.loads(urlsafe_b64decode(payload + "==")).get("exp", "inf"))
    except ValueError as error:
        raise InputError("cannot use the kubeconfig: its id-token is not a JWT") from error
