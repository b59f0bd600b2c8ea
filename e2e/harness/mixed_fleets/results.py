"""What came of each fleet, and the claims that all of them together must bear out."""

from collections import Counter
from dataclasses import dataclass

MIN_PERCENT_CALLED_VIABLE = 90


@dataclass
class FleetResult:
    seed: int
    features: list[str]
    verdict: str
    blockers: list[str]
    """The kinds of the blocking issues, with the deciding one first."""
    verdict_from_files: str
    blockers_from_files: list[str]
    has_steps: bool = False
    """Whether the live plan counted on a raise in steps."""
    has_fitted: bool = False
    """Whether every raised service got all of its pods ready."""
    is_tier_0_whole: bool = False
    was_shed_too_little: bool = False
    """Whether tier 0 became whole only when all that is allowed was then shed by hand."""
    fitted_once_hung_pods_went: bool = False
    """A plan cannot see that a running pod will ignore its deletion, and does not promise that none will."""
    seconds: int = 0

    @classmethod
    def of_plans(cls, fleet, live, from_files):
        verdicts = (live["verdict"], _list_blockers(live), from_files["verdict"], _list_blockers(from_files))
        has_steps = any(issue["kind"] == "RaisedLater" for issue in live["obstacles"])
        return cls(fleet.seed, fleet.list_features(), *verdicts, has_steps)

    @property
    def reason(self):
        if self.blockers:
            return f"{self.verdict}: {self.blockers[0]}"
        return f"{self.verdict}, in steps" if self.has_steps else self.verdict

    def list_misses(self):
        misses = []
        if "Viable" in (self.verdict, self.verdict_from_files) and not self._has_kept_promise():
            misses.append("called Viable, and did not fit")
        if self.was_shed_too_little:
            misses.append("a deeper shed made tier 0 whole")
        if self.verdict_from_files not in (self.verdict, "Unknown"):
            misses.append(f"{self.verdict} live, and {self.verdict_from_files} from files")
        return misses

    def describe(self):
        outcome = "fitted" if self.has_fitted else f"did not fit, tier 0 {'whole' if self.is_tier_0_whole else 'short'}"
        if self.fitted_once_hung_pods_went:
            outcome += " until the hung pods went"
        misses = [f"MISS: {miss}" for miss in self.list_misses()]
        return "; ".join([f"fleet {self.seed}: {self.reason}", outcome, f"{self.seconds} s", *misses])

    def _has_kept_promise(self):
        return self.has_fitted or self.fitted_once_hung_pods_went


def _list_blockers(plan):
    return list(dict.fromkeys(issue["kind"] for issue in plan["obstacles"] if issue["blocking"]))


def list_failed_claims(results):
    failed = [f"fleet {result.seed}: {miss}" for result in results for miss in result.list_misses()]
    called, fitted = _count_called_viable(results)
    if called * 100 < fitted * MIN_PERCENT_CALLED_VIABLE:
        failed.append(f"under {MIN_PERCENT_CALLED_VIABLE}% of the fleets that fitted were called Viable")
    return failed


def _count_called_viable(results):
    fitted = [result for result in results if result.has_fitted]
    return sum(result.verdict == "Viable" for result in fitted), len(fitted)


def format_report(results):
    by_reason = {}
    by_feature = {}
    for result in results:
        by_reason.setdefault(result.reason, []).append(result)
        for feature in result.features:
            by_feature.setdefault(feature, []).append(result)
    called, fitted = _count_called_viable(results)
    agreement = Counter(result.verdict_from_files == result.verdict for result in results)
    lines = [
        *_format_table("Fleets with", by_feature),
        *_format_table("Verdict", by_reason | {"all": results}),
        f"Of the {fitted} fleets that fitted, {called} had been called Viable ({called / max(1, fitted):.1%}).",
        f"{sum(result.fitted_once_hung_pods_went for result in results)} Viable fitted only once their hung pods went.",
        f"The plan from files had the live verdict for {agreement[True]}, and another for {agreement[False]}.",
    ]
    return "\n".join(lines)


def _format_table(heading, groups):
    lines = [f"| {heading} | Fleets | Viable | Fitted | Tier 0 whole | Misses |", "|---" * 6 + "|"]
    for name, results in sorted(groups.items()):
        counts = (
            len(results),
            sum(result.verdict == "Viable" for result in results),
            sum(result.has_fitted for result in results),
            sum(result.is_tier_0_whole for result in results),
            sum(bool(result.list_misses()) for result in results),
        )
        lines.append(f"| {name} | {' | '.join(map(str, counts))} |")
    return [*lines, ""]
