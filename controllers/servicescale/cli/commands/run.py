"""`servicescale run`."""

from enum import StrEnum
from typing import Annotated

import typer

from servicescale.api.errors import InputError
from servicescale.cli.support import flags, serving
from servicescale.cli.support.connection import serve_on_cluster


class HealScope(StrEnum):
    GOVERNED = "governed"
    ALL = "all"
    OFF = "off"


def run(
    controllers: Annotated[
        str, typer.Option(metavar="LIST", help="The controller groups to run, separated by commas.")
    ] = "scale,deployment,failover",
    leader_election: Annotated[bool, typer.Option(help="Act only while holding each group's Lease.")] = True,
    leader_election_namespace: Annotated[
        str | None, typer.Option(metavar="NAME", help="Where the Leases are. By default the pod's own, or kube-system.")
    ] = None,
    lease_seconds: Annotated[int, typer.Option(min=2, help="How long after a crash a standby takes over.")] = 15,
    watch_seconds: Annotated[
        int, typer.Option(min=1, help="Renew each watch this often, to notice a stalled watch.")
    ] = 30,
    observe: Annotated[bool, typer.Option("--observe", help="Resolve and report, but write only status.")] = False,
    heal_replicasets: Annotated[
        HealScope, typer.Option(help="The Deployments whose wedged rollouts are repaired.")
    ] = HealScope.GOVERNED,
    uninstall_lock_namespace: Annotated[
        str | None, typer.Option(metavar="NAME", help="Keep the chart's uninstall lock here while ServiceScales exist.")
    ] = None,
    catalog: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The instance types of sandbox nodes. Default: a small built-in list."),
    ] = None,
    cluster_api_kubeconfig: Annotated[
        str | None, typer.Option(metavar="FILE", help="Cluster API's management cluster, if it is not this one.")
    ] = None,
    sample_interval: Annotated[
        str, typer.Option(metavar="DURATION", help="How often the vertical group reads the pods' metrics.")
    ] = "1m",
    federation_namespace: Annotated[
        str, typer.Option(metavar="NAME", help="The only namespace in which members' kubeconfig Secrets are read.")
    ] = "servicescale",
    federation_exec_plugin: Annotated[
        list[str] | None,
        typer.Option(metavar="COMMAND", help="An exec plugin that members' kubeconfigs may name. Can be repeated."),
    ] = None,
    prometheus_url: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            envvar="SERVICESCALE_PROMETHEUS_URL",
            help="The Prometheus that Failovers' gates are asked of.",
        ),
    ] = None,
    adopt_tier_label: Annotated[
        str, typer.Option(metavar="KEY", help="The workloads' label whose tier the adoption group follows.")
    ] = "servicescale.io/tier",
    adopt_selector: Annotated[
        str, typer.Option(metavar="SELECTOR", help="The workloads that it adopts. By default those with that label.")
    ] = "",
    adopt_namespace_selector: Annotated[
        str, typer.Option(metavar="SELECTOR", help="The namespaces in which it adopts. By default all.")
    ] = "",
    shed_steering: Annotated[
        bool, typer.Option("--shed-steering", help="Choose which pods a failover sheds, by their deletion cost.")
    ] = False,
    listen: serving.ListenOption = None,
    log_level: serving.LogLevelOption = serving.LogLevel.INFO,
    log_format: serving.LogFormatOption = None,
    kubeconfig: flags.KubeconfigOption = None,
    context: flags.ContextOption = None,
) -> None:
    """Run the controllers until SIGTERM or Ctrl-C."""
    from servicescale.adoption.scope import AdoptionScope
    from servicescale.cli.support.groups import GROUPS, GroupOptions, select_groups
    from servicescale.runtime import manager, probes, telemetry

    sample_seconds = flags.parse_seconds("--sample-interval", sample_interval)
    if sample_seconds < 1:
        raise InputError("--sample-interval must be at least 1s")
    options = GroupOptions(
        heal_replicasets,
        uninstall_lock_namespace,
        catalog,
        cluster_api_kubeconfig,
        sample_seconds,
        federation_namespace=federation_namespace,
        federation_exec_plugins=federation_exec_plugin or (),
        adoption_scope=AdoptionScope.parse(adopt_tier_label, adopt_selector, adopt_namespace_selector),
        prometheus_url=prometheus_url,
        shed_steering=shed_steering,
    )
    groups = select_groups(flags.parse_choices("--controllers", controllers, GROUPS), options)
    probe_address = probes.parse_address(listen) if listen else None
    settings = manager.ManagerSettings(
        leader_election, leader_election_namespace, lease_seconds, watch_seconds, probe_address, observe
    )
    serving.configure_logs(log_level, log_format)
    with telemetry.enable():
        serve_on_cluster(
            kubeconfig, context, lambda api: manager.run(api, groups, settings, serving.create_stop_event())
        )
