"""`servicescale webhook`, and the webhooks that it can serve."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from servicescale.cli.support import flags, serving
from servicescale.cli.support.connection import serve_on_cluster

if TYPE_CHECKING:
    from servicescale.runtime.client import Api
    from servicescale.runtime.factory import InformerFactory
    from servicescale.webhooks.admission import Webhook


def _build_replica_guard(caches: "InformerFactory") -> "Webhook":
    from servicescale.webhooks.guard import ReplicaGuard

    return ReplicaGuard(caches)


def _build_pod_sizing(caches: "InformerFactory") -> "Webhook":
    from servicescale.webhooks.sizing import PodSizing

    return PodSizing(caches)


# Each webhook has a file of the same name in the chart's webhooks/ folder.
_WEBHOOKS = {
    "replica-guard": _build_replica_guard,
    "pod-sizing": _build_pod_sizing,
}


def webhook(
    cert_dir: Annotated[Path, typer.Option(metavar="DIR", help="Holds tls.crt and tls.key, which may be renewed.")],
    webhooks: Annotated[
        str, typer.Option(metavar="LIST", help="The webhooks to serve, each at /NAME, separated by commas.")
    ] = ",".join(_WEBHOOKS),
    address: Annotated[str, typer.Option(metavar="HOST:PORT", help="Serve the webhooks here.")] = "127.0.0.1:9443",
    listen: serving.ListenOption = None,
    log_level: serving.LogLevelOption = serving.LogLevel.INFO,
    log_format: serving.LogFormatOption = None,
    kubeconfig: flags.KubeconfigOption = None,
    context: flags.ContextOption = None,
) -> None:
    """Serve the admission webhooks until SIGTERM or Ctrl-C."""
    from servicescale.runtime import credentials, probes, telemetry

    # The server imports kopf, which imports the Kubernetes client.
    credentials.ensure_home()
    from servicescale.webhooks import server

    builders = {name: _WEBHOOKS[name] for name in flags.parse_choices("--webhooks", webhooks, _WEBHOOKS)}
    webhook_address = probes.parse_address(address)
    probe_address = probes.parse_address(listen) if listen else None
    settings = server.ServerSettings(webhook_address, cert_dir, probe_address)

    async def serve(api: "Api") -> None:
        await server.run(api.as_manager("servicescale-webhook"), builders, settings, serving.create_stop_event())

    serving.configure_logs(log_level, log_format)
    with telemetry.enable():
        serve_on_cluster(kubeconfig, context, serve)
