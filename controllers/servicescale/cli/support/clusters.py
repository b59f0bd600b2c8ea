"""One command on several clusters at once. Each goes at its own pace, and one that fails holds up no other."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from servicescale.api.errors import UserError
from servicescale.api.keys import Json
from servicescale.cli.support import terminal
from servicescale.cli.support.connection import connect_and_run, run_event_loop, run_on_cluster
from servicescale.operations.contexts import expand_contexts, is_glob

if TYPE_CHECKING:
    from servicescale.runtime.client import Api

# How long a question waits for the other clusters to show what they would change. A failover cannot wait long.
_MAX_PREVIEW_WAIT_SECONDS = 2
_MAX_REQUIRED_PREVIEW_WAIT_SECONDS = 10
_POLL_SECONDS = 0.05


@dataclass
class _MultiClusterRun:
    contexts: Sequence[str]
    results: dict[str, Json] = field(default_factory=dict)
    errors: dict[str, UserError] = field(default_factory=dict)
    finished: set[str] = field(default_factory=set)
    # The contexts that have shown what they would change.
    previewed: set[str] = field(default_factory=set)
    answers: dict[str, bool] = field(default_factory=dict)
    question_lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def confirm(self, context: str, question: str, *, needs_preview: bool) -> bool:
        self.previewed.add(context)
        async with self.question_lock:
            if context not in self.answers:
                await self._ask(question, needs_preview=needs_preview)
        return self.answers[context]

    async def _ask(self, question: str, *, needs_preview: bool) -> None:
        max_wait_seconds = _MAX_REQUIRED_PREVIEW_WAIT_SECONDS if needs_preview else _MAX_PREVIEW_WAIT_SECONDS
        with suppress(TimeoutError):
            async with asyncio.timeout(max_wait_seconds):
                while len(self.previewed | self.finished) < len(self.contexts):  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_SECONDS)
        covered = [context for context in self.contexts if context not in self.finished | self.answers.keys()]
        if needs_preview:
            covered = [context for context in covered if context in self.previewed]
        answer = terminal.ask(f"{question} in {', '.join(covered)}")
        self.answers |= dict.fromkeys(covered, answer)

    def dump(self) -> Json:
        messages = {context: str(error) for context, error in self.errors.items()}
        clusters = [
            {"context": context, "result": self.results.get(context), "error": messages.get(context)}
            for context in self.contexts
        ]
        return {"clusters": clusters}

    def build_error(self) -> UserError:
        failed = [context for context in self.contexts if context in self.errors]
        noun = "cluster" if len(self.contexts) == 1 else "clusters"
        message = f"{len(failed)} of {len(self.contexts)} {noun} did not succeed: {', '.join(failed)}"
        if len(failed) < len(self.contexts):
            return UserError(message)
        # The exit code says "bad usage" only if every cluster says so.
        least_severe = min(self.errors.values(), key=lambda error: error.exit_code)
        return type(least_severe)(message)


_current_run = ContextVar[_MultiClusterRun | None]("current_run", default=None)


def run_on_clusters(
    kubeconfig: str | None,
    contexts: Sequence[str] | None,
    work: "Callable[[Api], Awaitable[None]]",
    output: terminal.OutputFormat | None,
    *,
    dry_run: bool = False,
    on_error: Callable[[], None] | None = None,
) -> None:
    """With several contexts, each line and table names its context, and `-o` prints one document once all have ended.

    A glob counts as several whatever it matches, so that the form of the output does not depend on the kubeconfig.
    `on_error` is called for each of several clusters that fails, and what it prints names that cluster.
    """
    values = list(dict.fromkeys(contexts or ()))
    if len(values) < 2 and not any(map(is_glob, values)):
        run_on_cluster(kubeconfig, next(iter(values), None), work, dry_run=dry_run)
        return
    run = _MultiClusterRun(expand_contexts(kubeconfig, values))

    async def run_in_context(context: str) -> None:
        terminal.context_prefix.set(context)
        try:
            await connect_and_run(kubeconfig, context, work, dry_run=dry_run)
        except UserError as error:
            run.errors[context] = error
            if on_error:
                on_error()
            terminal.fail(error)
        run.finished.add(context)

    async def run_in_all_contexts() -> None:
        _current_run.set(run)
        await asyncio.gather(*map(run_in_context, run.contexts))

    run_event_loop(run_in_all_contexts())
    if output:
        terminal.emit(run.dump(), output)
    if run.errors:
        raise run.build_error()


def emit(result: Json, output: terminal.OutputFormat) -> None:
    """Print one cluster's result, or keep it for the document about all the clusters."""
    if run := _current_run.get():
        run.results[terminal.context_prefix.get()] = result
    else:
        terminal.emit(result, output)


async def confirm(question: str, *, needs_preview: bool = False) -> bool:
    """Ask once, for all the clusters. Call it after showing what this cluster would change.

    With `needs_preview`, the answer does not cover a cluster that is late to show that: it gets a question of its own.
    """
    run = _current_run.get()
    if run is None:
        return terminal.ask(question)
    return await run.confirm(terminal.context_prefix.get(), question, needs_preview=needs_preview)
