"""A Failover's plan with other percentages, at peak, or without a zone."""

from collections import Counter
from collections.abc import Iterator

from servicescale.api.keys import Json
from servicescale.api.model import TIERS
from servicescale.console.answers import PlanQuestion
from servicescale.console.pages.request import PageContent, PageRequest, choose_failover, list_failovers
from servicescale.failover import policy
from servicescale.operations.failover.assumptions import AssumptionFlags
from servicescale.operations.failover.progress import label_issue, summarize_plan

MAX_ROWS = 100


async def build_page(request: PageRequest) -> PageContent:
    choices = list_failovers(request)
    choice = choose_failover(request, choices)
    if choice is None:
        return PageContent("no_failover.html", {"tab": "what-if", "title": "What if"})
    question = _parse_question(request, choice.failover.metadata.name)
    answers = choice.cluster.answers
    values = {
        "choices": choices,
        "cluster": choice.cluster,
        "failover": choice.failover,
        "rules": {tier: policy.find_tier_rule(choice.failover, tier) for tier in TIERS},
        "stored": AssumptionFlags().apply(choice.failover, request.now).spec.viability,
        "zones": choice.caches.list_zones(),
        "answer": await answers.ask_for_plan(question) if answers else None,
        "percent_flags": list(_list_percent_flags(question)),
        "assumption_flags": list(_list_assumption_flags(question)),
        "list_changes": _list_changes,
        "count_nodes": _count_nodes,
        "label_issue": label_issue,
        "summarize_plan": summarize_plan,
        "max_rows": MAX_ROWS,
    }
    return PageContent("what_if.html", values, choice.query)


def _parse_question(request: PageRequest, name: str) -> PlanQuestion:
    """The values are checked with the plan, by the parser of the command's flags."""
    percent_by_tier = {tier: request.get(f"tier{tier}") for tier in TIERS}
    percent = tuple(f"{tier}={text}" for tier, text in percent_by_tier.items() if text)
    return PlanQuestion(name, percent, request.get("at") or None, request.get("zone") or None)


def _list_percent_flags(question: PlanQuestion) -> Iterator[str]:
    for value in question.percent:
        yield from ("--percent", value)


def _list_assumption_flags(question: PlanQuestion) -> Iterator[str]:
    if question.at:
        yield from ("--at", question.at)
    if question.without_zone:
        yield from ("--without-zone", question.without_zone)


def _list_changes(plan: Json) -> list[Json]:
    return [service for service in plan["services"] if service["before"] != service["after"]]


def _count_nodes(plan: Json) -> list[tuple[tuple[str, ...], int]]:
    kinds = [(node["nodePool"], node["instanceType"], node["zone"], node["capacityType"]) for node in plan["nodes"]]
    return sorted(Counter(kinds).items())
