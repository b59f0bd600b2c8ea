"""The writes that hand one workload back. The ServiceScale is deleted last, so an interrupted release can be rerun."""

import asyncio

from servicescale.api.errors import UserError
from servicescale.api.keys import Json, Key
from servicescale.api.meta import BASELINE_REPLICAS, SCALE_GENERATION, WRITTEN_REPLICAS
from servicescale.api.scale import ServiceScale
from servicescale.handover.annotations import AUTO_ADOPT, HANDOVER, HandoverDirection
from servicescale.operations import leaders, objects
from servicescale.operations.adoption.release_plan import ReleasePlan, build_disown_patch
from servicescale.operations.reporting import Reporter
from servicescale.runtime.client import Api
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import PDBS, SERVICE_DEPLOYMENTS, SERVICE_SCALES, Resource
from servicescale.workloads.custom_kinds import build_replicas_patch

# How long a controller that holds no Lease gets to show that it is running.
_ANSWER_SECONDS = 3
_MAX_WAIT_SECONDS = 90


class HandbackWriter:
    def __init__(self, api: Api, reporter: Reporter) -> None:
        self._api = api
        self._reporter = reporter
        # Once one release has found no scale controller, the other releases do not wait for one.
        self._is_controller_absent = False

    async def hand_back(self, plan: ReleasePlan, replicas: int | None) -> None:
        """With no count, the target is not touched."""
        api = self._api
        service_uid = plan.service.metadata.uid if plan.service else None
        target_resource = plan.resource if replicas is not None else None
        if plan.service:
            options = {"propagationPolicy": "Orphan", "preconditions": {"uid": service_uid}}
            await api.delete(SERVICE_DEPLOYMENTS, plan.key, options)
        suspended = ServiceScale.parse(await self._suspend(plan.scale)) if plan.scale else None

        if target_resource and plan.is_auto_adopted:
            await api.merge_patch(
                target_resource, plan.target_key, {"metadata": {"annotations": {AUTO_ADOPT: "false"}}}
            )
        if target_resource and replicas is not None:
            await self._restore_replicas(target_resource, plan.target_key, replicas, suspended)
        for scaler in plan.scalers:
            await scaler.repoint(api, plan.target.dump())
        if target_resource:
            await self._disown(target_resource, plan.target_key, service_uid, is_target=True)
        if plan.service:
            await self._disown(PDBS, plan.key, service_uid, is_target=False)

        if suspended:
            await api.delete(SERVICE_SCALES, plan.key, {"preconditions": {"uid": suspended.metadata.uid}})
        if plan.service and not api.dry_run:
            await self._wait_for_service_deletion(plan.key)

    async def _suspend(self, scale: ServiceScale) -> Json:
        """After this the controller writes no count, whatever a Failover does to the intents."""
        metadata = {"uid": scale.metadata.uid, "annotations": {HANDOVER: HandoverDirection.RELEASE.value}}
        patch = {"metadata": metadata, "spec": {"suspend": True}}
        return await self._api.merge_patch(SERVICE_SCALES, scale.metadata.key, patch)

    async def _restore_replicas(self, resource: Resource, key: Key, replicas: int, scale: ServiceScale | None) -> None:
        annotations = {}
        if scale:
            # The newer stamp fails any write that the controller has in flight, and makes the controller read again.
            annotations = {
                SCALE_GENERATION: str(scale.metadata.stamp),
                WRITTEN_REPLICAS: str(replicas),
                BASELINE_REPLICAS: str(replicas),
            }
        patch = {"metadata": {"annotations": annotations}, **build_replicas_patch(resource, replicas)}
        await self._api.merge_patch(resource, key, patch)
        if scale and not self._api.dry_run:
            await self._wait_until_observed(scale)

    async def _wait_until_observed(self, scale: ServiceScale) -> None:
        """The stamp must stay on the target until the controller, if one is running, has seen the suspension."""
        loop = asyncio.get_running_loop()
        next_lease_check = loop.time() + _ANSWER_SECONDS
        async for raw in objects.poll(self._api, SERVICE_SCALES, scale.metadata.key, _MAX_WAIT_SECONDS, self._reporter):
            if self._is_controller_absent or raw is None:
                return
            if ServiceScale.parse(raw).status.observed_generation >= scale.metadata.generation:
                return
            if loop.time() > next_lease_check:
                next_lease_check = loop.time() + _ANSWER_SECONDS
                self._is_controller_absent = not await self._has_scale_leader()
        raise UserError("it is suspended at its baseline, but the scale controller does not answer; run this again")

    async def _has_scale_leader(self) -> bool:
        try:
            return "scale" in await leaders.read_led_groups(self._api)
        except ApiError:
            return False

    @objects.retry_edit
    async def _disown(self, resource: Resource, key: Key, owner_uid: str | None, *, is_target: bool) -> None:
        raw = await self._api.find(resource, key)
        metadata = build_disown_patch(raw, owner_uid, is_target=is_target) if raw else None
        if metadata:
            await self._api.merge_patch(resource, key, {"metadata": metadata})

    async def _wait_for_service_deletion(self, key: Key) -> None:
        async for raw in objects.poll(self._api, SERVICE_DEPLOYMENTS, key, _MAX_WAIT_SECONDS, self._reporter):
            if raw is None:
                return
        raise UserError("the workload is free, but the ServiceDeployment has not gone; see its metadata.finalizers")
