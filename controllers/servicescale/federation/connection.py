"""The hub's connection to one member: its kubeconfig, a probe of its health, and its caches."""

import asyncio
import logging
from base64 import b64decode
from collections.abc import Callable
from dataclasses import dataclass, replace
from http import HTTPStatus

from servicescale.api.conditions import Readiness, ReadinessState
from servicescale.api.errors import INSTALL_CRDS, UserError
from servicescale.api.keys import Key
from servicescale.api.member_cluster import KubeconfigSecretRef
from servicescale.federation.caches import MemberCaches
from servicescale.federation.kubeconfig import OpenMember
from servicescale.federation.reasons import MemberReason
from servicescale.runtime.client import Api
from servicescale.runtime.codec import decode_list
from servicescale.runtime.controller import Context
from servicescale.runtime.errors import ApiError
from servicescale.runtime.factory import InformerFactory
from servicescale.runtime.resources import SECRETS, SERVICE_DEPLOYMENTS
from servicescale.runtime.sync import wait_for_sync
from servicescale.runtime.tasks import Tasks, race

log = logging.getLogger(__name__)

PROBE_INTERVAL_SECONDS = 2
PROBE_TIMEOUT_SECONDS = 5
# The hub may get Secrets and not list them, so it cannot watch this one.
_SECRET_INTERVAL_SECONDS = 10
# A watch that breaks is usually back at once, as after a restart of one API server.
_MAX_BROKEN_WATCH_SECONDS = 5
# Services wait for a member's first lists, so that a new placement counts it. They wait no longer than this.
_MAX_FIRST_LIST_SECONDS = 30

_CONNECTED = Readiness(ReadinessState.READY, MemberReason.CONNECTED, "the hub can read the cluster")


@dataclass(frozen=True, slots=True)
class ConnectionSettings:
    # The only namespace whose Secrets are read.
    namespace: str
    open_member: OpenMember


class _SecretError(Exception):
    """The Secret gives no kubeconfig."""


class MemberConnection:
    """`health` is None until the member has been tried. `caches` are kept through an outage, and then are stale."""

    def __init__(
        self,
        context: Context,
        settings: ConnectionSettings,
        secret: KubeconfigSecretRef,
        on_health: Callable[[], None],
        on_caches: Callable[[MemberCaches], None],
    ) -> None:
        self.secret = secret
        self.health: Readiness | None = None
        self.caches: MemberCaches | None = None
        self._hub = context.api
        self._clock = context.clock
        self._settings = settings
        self._on_health = on_health
        self._on_caches = on_caches

    @property
    def is_ready(self) -> bool:
        return self.health is _CONNECTED

    async def run(self) -> None:
        """Follow the member until cancelled. No fault of one member ends the process."""
        while True:
            try:
                await self._follow(await self._read_kubeconfig())
                continue
            except _SecretError as error:
                self._set_health(Readiness.stalled(MemberReason.SECRET_UNREADABLE, str(error)))
            except UserError as error:
                message = f"cannot use the kubeconfig in Secret {self.secret.name}: {error}"
                self._set_health(Readiness.stalled(MemberReason.INVALID_KUBECONFIG, message))
            except ApiError as error:
                message = f"cannot read Secret {self.secret.name} in the hub: {error}"
                self._set_health(
                    Readiness.blocked(MemberReason.SECRET_UNREADABLE, message, is_transient=error.is_transient)
                )
            except Exception:
                log.exception("the connection with Secret %s failed", self.secret.name)
                message = "the connection failed, and the hub's log has the cause"
                self._set_health(Readiness.reconciling(MemberReason.UNREACHABLE, message))
            await self._clock.sleep(PROBE_INTERVAL_SECONDS)

    async def _read_kubeconfig(self) -> bytes:
        key = Key(self.secret.namespace, self.secret.name)
        if key.namespace != self._settings.namespace:
            raise _SecretError(f"Secret {key} is not in {self._settings.namespace}, the hub's --federation-namespace")
        secret = await self._hub.find(SECRETS, key)
        if secret is None:
            raise _SecretError(f"there is no Secret {key}")
        if self.secret.key not in (secret.get("data") or {}):
            raise _SecretError(f"Secret {key} has no key {self.secret.key}")
        return b64decode(secret["data"][self.secret.key])

    async def _follow(self, kubeconfig: bytes) -> None:
        """Return when the Secret has another kubeconfig."""
        tasks = Tasks()
        async with self._settings.open_member(kubeconfig) as opened:
            # Writes to a member stop when the hub's lease does.
            api = replace(opened, manager=self._hub.manager, fence=self._hub.fence)
            try:
                await race(self._probe_repeatedly(api, tasks), self._wait_for_other(kubeconfig), _raise_if_dead(tasks))
            finally:
                if self.is_ready:
                    self.health = None
                self.caches = None
                await tasks.close()

    async def _wait_for_other(self, kubeconfig: bytes) -> None:
        while True:
            await self._clock.sleep(_SECRET_INTERVAL_SECONDS if self.is_ready else PROBE_INTERVAL_SECONDS)
            try:
                if await self._read_kubeconfig() != kubeconfig:
                    return
            except ApiError as error:
                # Trouble in the hub's own API server says nothing about the member.
                log.warning("cannot read Secret %s again: %s", self.secret.name, error)

    async def _probe_repeatedly(self, api: Api, tasks: Tasks) -> None:
        while failure := await _probe(api):
            self._set_health(failure)
            await self._clock.sleep(PROBE_INTERVAL_SECONDS)
        caches = MemberCaches(InformerFactory(api, tasks, clock=self._clock))
        self.caches = caches
        self._on_caches(caches)
        listing_until = self._clock.monotonic() + _MAX_FIRST_LIST_SECONDS
        await race(wait_for_sync(caches.informers), self._clock.sleep(PROBE_INTERVAL_SECONDS))
        while True:
            health = await _probe(api) or _assess_caches(caches)
            if health is None and self._clock.monotonic() > listing_until:
                health = Readiness.reconciling(
                    MemberReason.UNREACHABLE, "the first lists of its objects have not ended"
                )
            if health:
                self._set_health(health)
            await self._clock.sleep(PROBE_INTERVAL_SECONDS)

    def _set_health(self, health: Readiness) -> None:
        previous = self.health
        # The words of a network error differ from try to try, and each new message would be a write.
        if previous and previous.reason == health.reason == MemberReason.UNREACHABLE:
            return
        self.health = health
        if health != previous:
            self._on_health()


async def _raise_if_dead(tasks: Tasks) -> None:
    await tasks.any_dead.wait()
    raise RuntimeError(f"the {tasks.dead[0]} has died")


async def _probe(api: Api) -> Readiness | None:
    """One small list tries the network, the credentials, the permission and the CRD. Return what is wrong."""
    try:
        async with asyncio.timeout(PROBE_TIMEOUT_SECONDS):
            await api.read(SERVICE_DEPLOYMENTS.build_path(), {"limit": "1"}, decode_list)
    except TimeoutError:
        message = f"no answer from {api.credentials.server} in {PROBE_TIMEOUT_SECONDS} s"
        return Readiness.reconciling(MemberReason.UNREACHABLE, message)
    except ApiError as error:
        return _explain_error(SERVICE_DEPLOYMENTS.plural, error)
    return None


def _assess_caches(caches: MemberCaches) -> Readiness | None:
    """Return None while the first lists are under way."""
    for informer in caches.informers:
        is_tolerated = informer.synced.is_set() and informer.seconds_broken < _MAX_BROKEN_WATCH_SECONDS
        if informer.error and not is_tolerated:
            return _explain_error(informer.resource.plural, informer.error)
    return _CONNECTED if all(informer.synced.is_set() for informer in caches.informers) else None


def _explain_error(plural: str, error: ApiError) -> Readiness:
    if error.status == HTTPStatus.NOT_FOUND:
        message = f"the cluster does not serve {plural}, so it lacks the servicescale CRDs; {INSTALL_CRDS}"
        return Readiness.stalled(MemberReason.CRDS_MISSING, message)
    if error.status == HTTPStatus.UNAUTHORIZED:
        message = "the cluster does not accept the kubeconfig's credentials; `servicescale cluster join` makes new ones"
        return Readiness.stalled(MemberReason.UNAUTHORIZED, message)
    if error.status == HTTPStatus.FORBIDDEN:
        return Readiness.stalled(MemberReason.FORBIDDEN, error.message)
    return Readiness.reconciling(MemberReason.UNREACHABLE, error.message)
