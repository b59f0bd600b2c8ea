"""What each `servicescale intent` subcommand does on one cluster."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime

from servicescale.api import times
from servicescale.api.errors import UserError
from servicescale.api.wording import join_names, pluralize
from servicescale.cli.support import clusters, terminal
from servicescale.cli.support.terminal import OutputFormat
from servicescale.operations import bulk_intents
from servicescale.operations.bulk_intents import EditOutcome, IntentEdit, ServiceFilter
from servicescale.operations.explain import build_explanation, describe_count, describe_intent
from servicescale.operations.intents import IntentChange, IntentRequest, find_warnings
from servicescale.runtime.client import Api

_LIST_HEADERS = ["NAMESPACE", "NAME", "TIER", "INTENT", "PRIORITY", "WANTS", "DECIDES", "EXPIRES", "REASON"]
_PREVIEW_HEADERS = ["NAMESPACE", "NAME", "TIER", "INTENT NOW", "INTENT THEN", "COUNT NOW", "COUNT THEN"]


def show_change(api: Api, change: IntentChange, output: OutputFormat | None) -> None:
    scale = change.scale
    now = times.now()
    if output:
        clusters.emit(build_explanation(scale, now), output)
    else:
        suffix = " (dry run)" if api.dry_run else ""
        terminal.show(f"{scale.metadata.key}: {change.summary}; {describe_count(scale, now)}{suffix}")
    for warning in change.warnings:
        terminal.warn(warning)


async def list_intents(api: Api, services: ServiceFilter, writer: str | None, output: OutputFormat | None) -> None:
    listed = await bulk_intents.list_intents(api, services, writer)
    if output:
        clusters.emit({"intents": [entry.dump() for entry in listed]}, output)
        return
    if not listed:
        _report_no_intent(api, services, writer)
        return
    now = times.now()
    rows = []
    for entry in listed:
        intent = entry.intent
        expiry = times.format_expiry(intent.expires_at, now) if intent.expires_at else "-"
        row = [*entry.scale.metadata.key, _format_number(entry.scale.spec.tier), entry.writer, entry.priority]
        rows.append([*row, describe_intent(intent), "yes" if entry.decides else "no", expiry, intent.reason or "-"])
    terminal.show_table(_LIST_HEADERS, rows)


async def set_all(
    api: Api, services: ServiceFilter, request: IntentRequest, output: OutputFormat | None, *, yes: bool
) -> None:
    edits = await bulk_intents.plan_set(api, services, request)
    await _confirm_and_apply(api, "Set", request.writer, edits, output, yes=yes)


async def clear_all(api: Api, services: ServiceFilter, writer: str, output: OutputFormat | None, *, yes: bool) -> None:
    edits = await bulk_intents.plan_clear(api, services, writer)
    if not edits:
        _report_no_intent(api, services, writer)
    if holders := await bulk_intents.find_holders_in_other_tiers(api, services, writer, edits):
        terminal.warn(f"{writer} stays on services that count as other tiers: {join_names(list(map(str, holders)))}")
    await _confirm_and_apply(api, "Clear", writer, edits, output, yes=yes)


def _report_no_intent(api: Api, services: ServiceFilter, writer: str | None) -> None:
    terminal.info(f"No ServiceScale {services.describe(api)} has {f'the intent {writer}' if writer else 'an intent'}.")


async def _confirm_and_apply(
    api: Api, verb: str, writer: str, edits: Sequence[IntentEdit], output: OutputFormat | None, *, yes: bool
) -> None:
    now = times.now()
    planned = [edit for edit in edits if edit.outcome is EditOutcome.PLANNED]
    if planned:
        console = terminal.out if api.dry_run and not output else terminal.err
        console.print(terminal.build_table(_PREVIEW_HEADERS, [_build_row(edit, writer, now) for edit in planned]))
        terminal.info(f"This will {verb.lower()} {writer} on {pluralize(len(planned), 'service')}.")
    _show_warnings(edits, writer, now)
    for edit in edits:
        if edit.outcome is EditOutcome.FAILED:
            _show_failure(edit)
    must_ask = bool(planned) and not yes and not api.dry_run
    if must_ask and not await clusters.confirm(f"{verb} {writer} on these services", needs_preview=True):
        raise UserError("nothing was changed; answer y, or pass --yes")
    _report_results(api, writer, await bulk_intents.apply_plan(api, writer, edits, _show_failure), output)


def _build_row(edit: IntentEdit, writer: str, now: datetime) -> list[object]:
    stored = edit.scale.spec.intents.get(writer) if edit.scale else None
    intents = [describe_intent(intent) if intent else "-" for intent in (stored, edit.intent)]
    counts = [bulk_intents.compute_count(scale, now) for scale in (edit.scale, edit.preview_scale(writer))]
    return [*edit.key, _format_number(edit.tier), *intents, *map(_format_number, counts)]


def _format_number(number: int | None) -> str:
    return "-" if number is None else str(number)


def _show_warnings(edits: Sequence[IntentEdit], writer: str, now: datetime) -> None:
    names_by_warning = defaultdict[str, list[str]](list)
    for edit in edits:
        scale = edit.preview_scale(writer)
        if scale and edit.outcome is not EditOutcome.FAILED:
            for warning in find_warnings(scale, writer, now):
                names_by_warning[warning].append(str(edit.key))
    for warning, names in names_by_warning.items():
        terminal.warn(f"{join_names(names)}: {warning}")


def _show_failure(edit: IntentEdit) -> None:
    terminal.fail(f"{edit.key}: {edit.error}")


def _report_results(api: Api, writer: str, edits: Sequence[IntentEdit], output: OutputFormat | None) -> None:
    counts = Counter(edit.outcome for edit in edits)
    totals = {
        "written": counts[EditOutcome.WRITTEN],
        "unchanged": counts[EditOutcome.UNCHANGED],
        "failed": counts[EditOutcome.FAILED],
    }
    if output:
        now = times.now()
        services = [edit.dump(writer, now) for edit in edits]
        clusters.emit({"writer": writer, "dryRun": api.dry_run, **totals, "services": services}, output)
    elif edits:
        suffix = " (dry run)" if api.dry_run else ""
        terminal.show(f"{writer}: {', '.join(f'{count} {word}' for word, count in totals.items())}{suffix}")
    if failed := [str(edit.key) for edit in edits if edit.outcome is EditOutcome.FAILED]:
        share = f"{len(failed)} of {pluralize(len(edits), 'service')}"
        raise UserError(f"{share} failed: {join_names(failed)}; it is safe to run this command again")
