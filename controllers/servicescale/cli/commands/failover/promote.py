"""What `servicescale failover promote` does on one cluster."""

from collections.abc import Sequence

from servicescale.api.failover import Failover
from servicescale.api.keys import Key
from servicescale.cli.support import clusters, terminal
from servicescale.failover import policy
from servicescale.operations.failover import promotion
from servicescale.operations.objects import drop_managed_fields
from servicescale.runtime.client import Api


async def promote(
    api: Api, name: str, services: Sequence[Key], tier: int | None, output: terminal.OutputFormat | None
) -> None:
    """A `tier` of None undoes a promotion."""
    raw = await promotion.promote(api, name, services, tier)
    failover = Failover.parse(raw)
    ending = " (dry run)." if api.dry_run else "."
    for key in services:
        if tier is None:
            terminal.info(f"{key} is back in its usual tier in Failover {name}{ending}")
            continue
        terminal.info(f"{key} counts as tier {tier} in Failover {name}, which {_describe_rule(failover, tier)}{ending}")
        if str(key) in (failover.incident.exempt or ()):
            terminal.warn(f"{key} is exempt, so it is left alone; `failover exempt {name} {key} --undo` ends that")
    if output:
        clusters.emit(drop_managed_fields(raw), output)


def _describe_rule(failover: Failover, tier: int) -> str:
    rule = policy.find_tier_rule(failover, tier)
    if rule is None:
        return "leaves that tier alone"
    return f"raises that tier to {rule.percent}%" if rule.is_floor else f"sheds that tier to {rule.percent}%"
