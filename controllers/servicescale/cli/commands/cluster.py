"""`servicescale cluster join` and `servicescale cluster leave`."""

from typing import TYPE_CHECKING, Annotated

import typer

from servicescale.api.errors import InputError, UserError
from servicescale.cli.support import flags, terminal
from servicescale.cli.support.connection import connect_and_run, run_on_cluster

if TYPE_CHECKING:
    from servicescale.api.keys import Json
    from servicescale.runtime.client import Api

app = typer.Typer(no_args_is_help=True, help="Add a cluster to a federation, or take it out. --context is the hub's.")

MemberArgument = Annotated[str, typer.Argument(metavar="NAME", help="The name of the MemberCluster.")]
MemberKubeconfigOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="The kubeconfig that has the member's context. By default the hub's.")
]


@app.command()
def join(
    name: MemberArgument,
    member_context: Annotated[str, typer.Option(metavar="NAME", help="An administrator's context of the member.")],
    member_kubeconfig: MemberKubeconfigOption = None,
    member_server: Annotated[
        str | None, typer.Option(metavar="URL", help="Where the hub reaches the member. By default as you do.")
    ] = None,
    region: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default the region of the member's nodes.")
    ] = None,
    labels: Annotated[
        list[str] | None, typer.Option("--label", metavar="KEY=VALUE", help="Label the MemberCluster. Can be repeated.")
    ] = None,
    federation_namespace: Annotated[
        str,
        typer.Option(
            "--federation-namespace", "--namespace", "-n", metavar="NAME", help="Where the hub reads Secrets."
        ),
    ] = "servicescale",
    output: flags.OutputOption = None,
    kubeconfig: flags.KubeconfigOption = None,
    context: flags.ContextOption = None,
) -> None:
    """Make a least-privilege account in the member, and its Secret and MemberCluster in the hub."""
    from servicescale.api.member_cluster import REGION_LABEL
    from servicescale.operations import membership
    from servicescale.operations.objects import drop_managed_fields
    from servicescale.runtime.credentials import find_kubeconfigs
    from servicescale.runtime.kubeconfig import read_context

    membership.check_member_name(name)
    wanted_labels = dict(map(_parse_label, labels or ()))
    if region:
        wanted_labels[REGION_LABEL] = region
    member_file = member_kubeconfig or kubeconfig

    async def join_to(hub: "Api") -> "Json":
        async def join_from(member: "Api") -> "Json":
            cluster = read_context(find_kubeconfigs(member_file), member_context).cluster
            if member_server:
                cluster = cluster.model_copy(update={"server": member_server})
            request = membership.JoinRequest(name, federation_namespace, member_context, cluster, wanted_labels)
            return await membership.join_member(hub, member, request)

        return await connect_and_run(member_file, member_context, join_from, dry_run=False)

    joined = run_on_cluster(kubeconfig, context, join_to)
    if output:
        terminal.emit(drop_managed_fields(joined), output)
    else:
        terminal.show(f"MemberCluster {name} has joined; `kubectl get membercluster {name}` says when it is ready.")


@app.command()
def leave(
    name: MemberArgument,
    member_context: Annotated[
        str | None, typer.Option(metavar="NAME", help="The member's context. By default the one that it joined with.")
    ] = None,
    member_kubeconfig: MemberKubeconfigOption = None,
    _federation_namespace: Annotated[
        str | None, typer.Option("--federation-namespace", "--namespace", "-n", hidden=True)
    ] = None,
    kubeconfig: flags.KubeconfigOption = None,
    context: flags.ContextOption = None,
) -> None:
    """Undo `cluster join`. The member's workloads keep running, and its shares go to the other members.

    To remove those workloads too, set the MemberCluster's spec.drain first.
    """
    from servicescale.operations import membership

    async def leave_from(hub: "Api") -> None:
        cluster = await membership.read_member(hub, name)
        await membership.remove_from_hub(hub, cluster, terminal.REPORTER)
        terminal.show(f"MemberCluster {name} has left. Its workloads keep running.")
        join_context = membership.find_join_context(cluster)
        if join_context is None:
            return

        async def remove_account(member: "Api") -> None:
            await membership.check_account(member, cluster)
            await membership.remove_account(member, name)

        try:
            member_file = member_kubeconfig or kubeconfig
            await connect_and_run(member_file, member_context or join_context, remove_account, dry_run=False)
        except UserError as error:
            # A cluster that is gone for good must still be able to leave.
            terminal.warn(f"{error}. If the member still exists, delete there {membership.describe_account(name)}")

    run_on_cluster(kubeconfig, context, leave_from)


def _parse_label(text: str) -> tuple[str, str]:
    key, separator, value = text.partition("=")
    if not key or not separator:
        raise InputError(f"--label takes KEY=VALUE, not {text!r}")
    return key, value
