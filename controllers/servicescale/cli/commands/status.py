"""`servicescale status`."""

from typing import TYPE_CHECKING

from servicescale.api import times
from servicescale.api.errors import UserError
from servicescale.api.wording import pluralize
from servicescale.cli.support import clusters, flags, terminal

if TYPE_CHECKING:
    from servicescale.operations.status.summary import ClusterSummary, SectionSummary
    from servicescale.runtime.client import Api

# The page is for reading. `-o json` has every item.
_MAX_ITEMS_IN_SECTION = 20


def status(
    output: flags.OutputOption = None,
    namespace: flags.NamespaceOption = None,
    all_namespaces: flags.AllNamespacesOption = False,
    kubeconfig: flags.KubeconfigOption = None,
    context: flags.ContextsOption = None,
) -> None:
    """Show what is going on: failovers, overrides, HPAs at their maximum, lost zones, and why pods wait.

    It looks at every namespace unless you give -n. Exits 1 if anything could not be read.
    """
    from servicescale.operations.status.reading import read_cluster_objects
    from servicescale.operations.status.summary import summarize

    listed_namespace = "" if all_namespaces else namespace or ""
    shown_contexts = set[str]()

    def show_missing_cluster() -> None:
        """The page gets pasted into hand-over notes without its stderr, and must not leave a cluster out."""
        if not output and terminal.context_prefix.get() not in shown_contexts:
            terminal.show("Unknown: this cluster could not be asked.")

    async def show_cluster(api: "Api") -> None:
        summary = summarize(await read_cluster_objects(api, listed_namespace), times.now())
        if output:
            clusters.emit(summary.dump(), output)
        else:
            _show_summary(summary)
            shown_contexts.add(terminal.context_prefix.get())
        if errors := [error for section in summary.sections for error in section.errors]:
            raise UserError(f"the status is incomplete: {errors[0]}")

    clusters.run_on_clusters(kubeconfig, context, show_cluster, output, on_error=show_missing_cluster)


def _show_summary(summary: "ClusterSummary") -> None:
    terminal.show(_describe_state(summary))
    for section in summary.sections:
        _show_section(section)
    if terminal.context_prefix.get():
        terminal.show("")


def _describe_state(summary: "ClusterSummary") -> str:
    from servicescale.operations.status.summary import SummaryState

    attention = f"{pluralize(len(summary.attention_items), 'thing needs', 'things need')} attention"
    match summary.state:
        case SummaryState.OK:
            return "Nothing needs attention."
        case SummaryState.NEEDS_ATTENTION:
            return f"{attention}, marked with !."
        case SummaryState.UNKNOWN:
            known = f" In the rest, {attention}." if summary.attention_items else ""
            return f"Unknown: some of this cluster could not be read.{known}"


def _show_section(summary: "SectionSummary") -> None:
    title = summary.section.title
    items = summary.items or ()
    if not items and not summary.errors:
        if not summary.section.is_hidden_when_empty:
            terminal.show(f"{title}: none")
        return
    terminal.show(f"{title}:" if items else f"{title}: unknown")
    for error in summary.errors:
        terminal.show(f"  ? {error}")
    for item in items[:_MAX_ITEMS_IN_SECTION]:
        terminal.show(f"  {'!' if item.needs_attention else '-'} {item.subject}: {item.message}")
        for note in item.notes:
            terminal.show(f"      {note}")
    if len(items) > _MAX_ITEMS_IN_SECTION:
        terminal.show(f"    and {len(items) - _MAX_ITEMS_IN_SECTION} more; -o json lists them all")
