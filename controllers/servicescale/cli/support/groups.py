"""The controller groups that `servicescale run` can start. Each has its own Lease, and can be its own process."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from servicescale.adoption.scope import AdoptionScope
from servicescale.runtime import manager
from servicescale.runtime.controller import Context, Controller
from servicescale.runtime.flux import FluxTakeoverController
from servicescale.runtime.resources import FAILOVERS, SCALE_SCHEDULES, SERVICE_DEPLOYMENTS, SERVICE_SCALES

Controllers = Sequence[Controller[Any]]


@dataclass(frozen=True, slots=True)
class GroupOptions:
    heal_scope: str
    uninstall_lock_namespace: str | None = None
    catalog_file: str | None = None
    cluster_api_kubeconfig: str | None = None
    sample_seconds: float = 60
    federation_namespace: str = "servicescale"
    federation_exec_plugins: Sequence[str] = ()
    adoption_scope: AdoptionScope = field(default_factory=AdoptionScope.parse)
    prometheus_url: str | None = None
    shed_steering: bool = False


def _build_scale_group(options: GroupOptions, context: Context) -> Controllers:
    from servicescale.scale.controllers import build_controllers

    return build_controllers(context, options.heal_scope, options.uninstall_lock_namespace)


def _build_deployment_group(_: GroupOptions, context: Context) -> Controllers:
    from servicescale.deployment.controllers import build_controllers

    return build_controllers(context)


def _build_failover_group(options: GroupOptions, context: Context) -> Controllers:
    from servicescale.failover.controllers import build_controllers

    return build_controllers(context, options.prometheus_url, shed_steering=options.shed_steering)


def _build_schedule_group(_: GroupOptions, context: Context) -> Controllers:
    from servicescale.schedule.controllers import build_controllers

    return build_controllers(context)


def _build_adoption_group(options: GroupOptions, context: Context) -> Controllers:
    from servicescale.adoption.controllers import build_controllers

    return build_controllers(context, options.adoption_scope)


def _build_nodes_group(options: GroupOptions, context: Context) -> Controllers:
    from servicescale.catalog.builtin import load_builtin_catalog
    from servicescale.catalog.file import read_catalog
    from servicescale.nodes.controllers import build_controllers

    catalog = load_builtin_catalog() if options.catalog_file is None else read_catalog(options.catalog_file)
    return build_controllers(context, catalog, options.cluster_api_kubeconfig)


def _build_vertical_group(options: GroupOptions, context: Context) -> Controllers:
    from servicescale.vertical.controllers import build_controllers

    return build_controllers(context, options.sample_seconds)


def _build_federation_group(options: GroupOptions, context: Context) -> Controllers:
    from servicescale.federation.controllers import build_controllers
    from servicescale.federation.kubeconfig import open_member

    open_with_plugins = partial(open_member, allowed_plugins=options.federation_exec_plugins)
    return build_controllers(context, options.federation_namespace, open_with_plugins)


# Each group imports its own code, so that a process holds only what it runs.
GROUPS: dict[str, Callable[[GroupOptions, Context], Controllers]] = {
    "scale": _build_scale_group,
    "deployment": _build_deployment_group,
    "failover": _build_failover_group,
    "schedule": _build_schedule_group,
    "adoption": _build_adoption_group,
    "nodes": _build_nodes_group,
    "vertical": _build_vertical_group,
    "federation": _build_federation_group,
}


# The groups whose kind holds what people change at run time to move a count.
_RUN_TIME_RESOURCES = {
    "scale": SERVICE_SCALES,
    "deployment": SERVICE_DEPLOYMENTS,
    "failover": FAILOVERS,
    "schedule": SCALE_SCHEDULES,
}


def _build_group(name: str, options: GroupOptions, context: Context) -> Controllers:
    controllers = list(GROUPS[name](options, context))
    if resource := _RUN_TIME_RESOURCES.get(name):
        controllers.append(FluxTakeoverController(context, resource))
    return controllers


def select_groups(names: Iterable[str], options: GroupOptions) -> dict[str, manager.Build]:
    return {name: partial(_build_group, name, options) for name in names}
