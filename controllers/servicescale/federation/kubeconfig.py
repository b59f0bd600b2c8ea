"""Opens a member with the kubeconfig from a Secret.

Whoever can write that Secret chooses the server. So the kubeconfig must not be able to make the hub read a file, such
as its own token, run a program, or dial anything but that server.
"""

from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from servicescale.api.errors import InputError
from servicescale.runtime.client import Api, connect
from servicescale.runtime.kubeconfig import KubeContext, read_context

# Takes a kubeconfig, and raises InputError if that cannot be used.
OpenMember = Callable[[bytes], AbstractAsyncContextManager[Api]]


@asynccontextmanager
async def open_member(kubeconfig: bytes, allowed_plugins: Collection[str] = ()) -> AsyncIterator[Api]:
    async with AsyncExitStack() as stack:
        # The client reads its kubeconfig again each minute. Only this user can enter the directory.
        path = _write_kubeconfig(stack.enter_context(TemporaryDirectory()), kubeconfig)
        try:
            check_context(_read_context(path), allowed_plugins)
            api = await stack.enter_async_context(connect(path))
        except InputError as error:
            cause = str(error).replace(f" {path}", "").removeprefix("cannot use the kubeconfig: ")
            raise InputError(cause) from None
        yield api


def check_context(context: KubeContext, allowed_plugins: Collection[str]) -> None:
    cluster = context.cluster
    user = context.user
    files = {
        "certificate-authority": cluster.certificate_authority,
        "client-certificate": user.client_certificate,
        "client-key": user.client_key,
        "tokenFile": user.token_file,
    }
    for name, path in files.items():
        if path:
            raise InputError(f"its {name} names a file; put the data itself in the kubeconfig")
    if cluster.proxy_url:
        raise InputError("it names a proxy in proxy-url; set HTTPS_PROXY on the hub's process instead")
    if not cluster.server.startswith("https://"):
        raise InputError("its server must start with https://")
    if user.auth_provider:
        raise InputError("it names an auth-provider; use a token, a client certificate or an exec plugin")
    if user.exec and user.exec.command not in allowed_plugins:
        raise InputError(
            f"it names the exec plugin {user.exec.command!r}, which --federation-exec-plugin does not allow"
        )
    if user.exec and user.exec.env:
        # PATH or LD_PRELOAD would run another program in the allowed one's name.
        raise InputError("its exec plugin sets env; set those variables on the hub's process instead")


def _write_kubeconfig(directory: str, kubeconfig: bytes) -> Path:
    path = Path(directory, "kubeconfig")
    path.write_bytes(kubeconfig)
    return path


def _read_context(path: Path) -> KubeContext:
    try:
        document = yaml.safe_load(path.read_bytes())
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # The parser's own message quotes the text, and a status is no place for a Secret.
        mark = error.problem_mark if isinstance(error, yaml.MarkedYAMLError) else None
        place = f", at line {mark.line + 1}" if mark else ""
        raise InputError(f"it is not valid YAML{place}") from None
    if document is None:
        raise InputError("it is empty")
    if not isinstance(document, dict):
        raise InputError("it is not a kubeconfig; it may have been encoded in base64 twice")
    if not document.get("current-context"):
        raise InputError("it sets no current-context")
    return read_context([path], None)
