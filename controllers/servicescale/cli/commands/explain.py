"""`servicescale explain`, of a service or of a node."""

from datetime import datetime
from typing import TYPE_CHECKING

from servicescale.api import times
from servicescale.cli.support import clusters, flags, terminal

if TYPE_CHECKING:
    from servicescale.api.keys import Json
    from servicescale.api.scale import ServiceScale
    from servicescale.nodes.disruption.explanation import NodeExplanation
    from servicescale.operations.failover.promotion import ServiceTier
    from servicescale.runtime.client import Api

_NODE_KINDS = ("node", "nodes", "no")


def explain(
    name: flags.ServiceArgument,
    output: flags.OutputOption = None,
    namespace: flags.NamespaceOption = None,
    kubeconfig: flags.KubeconfigOption = None,
    context: flags.ContextsOption = None,
) -> None:
    """Say why a service has its count: each intent in order, with the count after it.

    For node/NAME, say why the node will be removed or kept. For a FederatedService, say why each member has its share.
    """
    from servicescale.operations.failover.promotion import read_service_tier
    from servicescale.operations.federated import find_federated_service
    from servicescale.operations.references import parse_reference, read_service_scale

    reference = parse_reference(name)

    async def explain_in_cluster(api: "Api") -> None:
        if reference.kind.lower() in _NODE_KINDS:
            from servicescale.operations.explain_node import explain_node

            _show_node(await explain_node(api, reference.name), output)
        elif federated := await find_federated_service(api, reference, namespace):
            _show_federated_service(federated, output)
        else:
            scale = await read_service_scale(api, reference, namespace)
            _show_service(scale, await read_service_tier(api, scale), output)

    clusters.run_on_clusters(kubeconfig, context, explain_in_cluster, output)


def _show_service(scale: "ServiceScale", service_tier: "ServiceTier", output: terminal.OutputFormat | None) -> None:
    from servicescale.operations.explain import (
        build_explanation,
        describe_count,
        describe_status,
        describe_tier,
        dump_tier,
    )

    now = times.now()
    if output:
        clusters.emit(build_explanation(scale, now) | dump_tier(scale, service_tier), output)
        return
    _show_intents(scale, now)
    tier = "no tier" if scale.spec.tier is None else f"tier {scale.spec.tier}"
    terminal.show("")
    terminal.show(f"{scale.metadata.key} ({scale.spec.target_ref}, {tier}): {describe_count(scale, now)}.")
    for line in (*describe_status(scale), *describe_tier(scale, service_tier)):
        terminal.show(line)
    if (scale.status.peak_replicas or 0) > (scale.status.baseline_replicas or 0):
        terminal.show(f"Its peak is {scale.status.peak_replicas}.")
    if scale.status.history:
        rows = [
            [times.format_time(change.time), change.from_, change.to, change.decided_by]
            for change in scale.status.history
        ]
        terminal.show("")
        terminal.show_table(["CHANGED AT", "FROM", "TO", "DECIDED BY"], rows)


def _show_intents(scale: "ServiceScale", now: datetime) -> None:
    from servicescale.intents import resolution
    from servicescale.operations.explain import compute_effective_intents, describe_intent

    rows = []
    for step in resolution.explain(compute_effective_intents(scale, now)):
        intent = step.intent
        count_after = "-" if step.after is None else step.after
        expiry = times.format_expiry(intent.expires_at, now) if intent.expires_at else "-"
        rows.append([step.name, step.priority, describe_intent(intent), count_after, expiry, intent.reason or "-"])
    terminal.show_table(["INTENT", "PRIORITY", "WANTS", "COUNT AFTER", "EXPIRES", "REASON"], rows)


def _show_federated_service(raw: "Json", output: terminal.OutputFormat | None) -> None:
    from servicescale.api.federated_service import FederatedService
    from servicescale.operations.federated import describe_federated_service, dump_federated_explanation

    service = FederatedService.parse(raw)
    if output:
        clusters.emit(dump_federated_explanation(service), output)
        return
    members = service.status.clusters
    if members:
        rows = [
            [member.name, member.stage, member.replicas, member.ready_replicas, member.reason, member.placement]
            for member in members
        ]
        terminal.show_table(["MEMBER", "STAGE", "REPLICAS", "READY", "STATE", "WHY"], rows)
        terminal.show("")
    for line in describe_federated_service(service):
        terminal.show(line)


def _show_node(explanation: "NodeExplanation", output: terminal.OutputFormat | None) -> None:
    from servicescale.operations.explain_node import dump_node_explanation

    document = dump_node_explanation(explanation)
    if output:
        clusters.emit(document, output)
        return
    pool = f" of NodePool {document['nodePool']}" if document["nodePool"] else ""
    verdict = "will be removed" if explanation.will_be_removed else "will be kept"
    terminal.show(f"Node {document['name']}{pool} {verdict}.")
    for entry in document["reasons"]:
        terminal.show(f"  {entry['reason']}: {entry['message']}")
