"""One context of a set of kubeconfig files. Each field means what it does to kubectl, or is refused."""

from base64 import b64decode
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar
from urllib.parse import quote, urlsplit

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, model_validator
from pydantic.alias_generators import to_camel

from servicescale.api.errors import InputError
from servicescale.api.keys import Json


def _resolve_path(path: str, info: ValidationInfo) -> str:
    """A relative path starts at the directory of the file that holds it, which is the validation's context."""
    return str(Path(str(info.context), path))


def _resolve_command(command: str, info: ValidationInfo) -> str:
    """A bare name is left to be looked up in PATH."""
    return _resolve_path(command, info) if "/" in command else command


def _check_base64(text: str) -> str:
    try:
        b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise ValueError("is not base64") from None
    return text


_FilePath = Annotated[str, AfterValidator(_resolve_path)]
_Base64 = Annotated[str, AfterValidator(_check_base64)]


class _Section(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, alias_generator=lambda name: name.replace("_", "-"))

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_fields(cls, fields: Any) -> Any:
        """Go cannot tell an empty field from an absent one, and kubectl writes such fields."""
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if value not in (None, "")}


SectionT = TypeVar("SectionT", bound=_Section)


class ClusterSection(_Section):
    server: str
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: _FilePath = ""
    certificate_authority_data: _Base64 = ""
    proxy_url: str = ""
    # Compression is never asked for, so this only goes to an exec plugin.
    disable_compression: bool = False
    extensions: list[Json] = []

    @model_validator(mode="after")
    def _check(self) -> Self:
        if urlsplit(self.server).scheme not in ("https", "http"):
            raise ValueError("server must start with https:// or http://")
        if self.certificate_authority and self.certificate_authority_data:
            raise ValueError("set only one of certificate-authority and certificate-authority-data")
        if self.insecure_skip_tls_verify and (self.certificate_authority or self.certificate_authority_data):
            raise ValueError("set only one of insecure-skip-tls-verify and a certificate authority")
        return self


class ExecVariable(_Section):
    name: str
    value: str = ""


class ExecSection(_Section):
    model_config = ConfigDict(alias_generator=to_camel)

    api_version: Literal["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"]
    command: Annotated[str, AfterValidator(_resolve_command)]
    args: list[str] = []
    env: list[ExecVariable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"


class AuthProviderSection(_Section):
    name: str
    config: dict[str, str] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.name != "oidc":
            raise ValueError(f"{self.name} is not supported; use an exec plugin, as kubectl requires too")
        return self


class UserSection(_Section):
    client_certificate: _FilePath = ""
    client_certificate_data: _Base64 = ""
    client_key: _FilePath = ""
    client_key_data: _Base64 = ""
    token: str = ""
    token_file: _FilePath = Field("", alias="tokenFile")
    username: str = ""
    password: str = ""
    auth_provider: AuthProviderSection | None = None
    exec: ExecSection | None = None
    as_user: str = Field("", alias="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}

    @property
    def has_certificate(self) -> bool:
        return bool(self.client_certificate or self.client_certificate_data)

    def build_impersonation_headers(self) -> list[tuple[str, str]]:
        headers = []
        if self.as_user:
            headers.append(("Impersonate-User", self.as_user))
        if self.as_uid:
            headers.append(("Impersonate-Uid", self.as_uid))
        headers += [("Impersonate-Group", group) for group in self.as_groups]
        for name, values in self.as_user_extra.items():
            headers += [(f"Impersonate-Extra-{quote(name, safe='')}", value) for value in values]
        return headers

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.as_user and (self.as_uid or self.as_groups or self.as_user_extra):
            raise ValueError("as-uid, as-groups and as-user-extra need `as`")
        if not all(value.isprintable() for _, value in self.build_impersonation_headers()):
            raise ValueError("a name to impersonate holds a control character")
        if (self.token or self.token_file) and (self.username or self.password):
            raise ValueError("set only one of a token and a username with its password")
        if self.exec and self.auth_provider:
            raise ValueError("set only one of exec and auth-provider")
        if self.client_certificate and self.client_certificate_data:
            raise ValueError("set only one of client-certificate and client-certificate-data")
        if self.client_key and self.client_key_data:
            raise ValueError("set only one of client-key and client-key-data")
        if self.has_certificate and not (self.client_key or self.client_key_data):
            raise ValueError("a client certificate needs client-key or client-key-data")
        return self


class _ContextSection(_Section):
    cluster: str
    user: str = ""
    namespace: str = "default"


class _NamedEntry(_Section):
    """Only the entries that are used are checked, so that a bad one stops no other context."""

    name: str = ""
    cluster: Json = {}
    user: Json = {}
    context: Json = {}


class _Document(_Section):
    current_context: str = ""
    clusters: list[_NamedEntry] = []
    users: list[_NamedEntry] = []
    contexts: list[_NamedEntry] = []


class KubeContext(NamedTuple):
    name: str
    namespace: str
    cluster: ClusterSection
    user: UserSection


def read_context(files: Sequence[Path], name: str | None) -> KubeContext:
    """Read the named context, or else the current one. The first file to define a name or a current context wins."""
    documents = {file: _read_document(file) for file in files}
    current_names = [document.current_context for document in documents.values() if document.current_context]
    if not name and not current_names:
        raise InputError(f"{files[0]} sets no current-context; name one with --context")
    name = name or current_names[0]
    context = _find_section(documents, _ContextSection, "context", name)
    cluster = _find_section(documents, ClusterSection, "cluster", context.cluster)
    # As in kubectl, a user that no file defines has no credentials.
    user_names = {entry.name for document in documents.values() for entry in document.users}
    user = _find_section(documents, UserSection, "user", context.user) if context.user in user_names else UserSection()
    return KubeContext(name, context.namespace, cluster, user)


def read_context_names(files: Sequence[Path]) -> list[str]:
    return sorted({entry.name for file in files for entry in _read_document(file).contexts if entry.name})


def _read_document(file: Path) -> _Document:
    try:
        # From a stream, the parser's errors name the file and quote no line, which might hold a token.
        with file.open("rb") as stream:
            fields = yaml.safe_load(stream)
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"cannot use the kubeconfig: {' '.join(str(error).split())}") from error
    return _validate(_Document, fields or {}, file, "")


def _find_section(documents: dict[Path, _Document], model: type[SectionT], kind: str, name: str) -> SectionT:
    for file, document in documents.items():
        entries = [entry for entry in getattr(document, f"{kind}s") if entry.name == name]
        if len(entries) > 1:
            raise InputError(f"cannot use the kubeconfig {file}: it has more than one {kind} with the name {name}")
        if entries:
            return _validate(model, getattr(entries[0], kind), file, f"{kind} {name}")
    raise InputError(f"cannot use the kubeconfig: it has no {kind} with the name {name}")


def _validate(model: type[SectionT], fields: Any, file: Path, subject: str) -> SectionT:
    try:
        return model.model_validate(fields, context=file.absolute().parent)
    except ValidationError as error:
        # The error's own text would quote the input, which may be a secret.
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"]))
        parts = [str(file), subject, field, problem["msg"].removeprefix("Value error, ")]
        raise InputError(f"cannot use the kubeconfig {': '.join(filter(None, parts))}") from None
