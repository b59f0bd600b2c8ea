"""Where do these pods go, and what must be bought? Pure, typed and deterministic: call `pack`.

The input is `Workload`s (`pods`) and a `Cluster` of nodes and pools (`cluster`), built on `quantity` and
`requirements`. `solver.pack` alternates between `_scheduling`, a model of kube-scheduler that fills the existing
nodes, and `_binpack`, which chooses new nodes for the remaining pods. The output is a `Plan` (`plan`).

`relocation` asks `pack` where the pods of some nodes could go, and `consolidation` uses the answers to find nodes to
remove or replace. `spare` finds the room that pools keep free. `rehearsal` runs the scheduler's model alone, while pods
are taken away. `budgets`, `batch` and `batch_simulation` hold the arithmetic of disruption budgets and batch pools,
and do not use the solver.

Each name here is imported on first use, so a program that needs only the data types does not load numpy and HiGHS.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nodepack.budgets import Allowance, NodeBudget, PodBudget, allowance, compute_allowance
    from nodepack.cluster import NODES, CapacityReservation, Cluster, InstanceType, Node, Offering, Pool
    from nodepack.consolidation import Candidate, Decision, Move, consolidate, top_up
    from nodepack.plan import Choice, NewNode, Plan, Unschedulable
    from nodepack.pods import HostPort, NodePreference, Pod, PodTerm, Spread, Taint, Toleration, Volume, Workload
    from nodepack.quantity import Resources, format_quantity, parse_quantity
    from nodepack.relocation import Relocation, relocate, reserve
    from nodepack.requirements import Labels, Requirement, Term, ValueSet, intersect, match_labels
    from nodepack.solver import pack

__all__ = [
    "NODES",
    "Allowance",
    "Candidate",
    "CapacityReservation",
    "Choice",
    "Cluster",
    "Decision",
    "HostPort",
    "InstanceType",
    "Labels",
    "Move",
    "NewNode",
    "Node",
    "NodeBudget",
    "NodePreference",
    "Offering",
    "Plan",
    "Pod",
    "PodBudget",
    "PodTerm",
    "Pool",
    "Relocation",
    "Requirement",
    "Resources",
    "Spread",
    "Taint",
    "Term",
    "Toleration",
    "Unschedulable",
    "ValueSet",
    "Volume",
    "Workload",
    "allowance",
    "compute_allowance",
    "consolidate",
    "format_quantity",
    "intersect",
    "match_labels",
    "pack",
    "parse_quantity",
    "relocate",
    "reserve",
    "top_up",
]

# The modules that define the names in `__all__`. They are searched in this order, so those that need numpy come last.
_MODULES = ("quantity", "requirements", "pods", "cluster", "plan", "budgets", "solver", "relocation", "consolidation")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_MODULES})


# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return import_module(f"{__name__}.{name}")
        if name in __all__:
            for module_name in _MODULES:
                module = import_module(f"{__name__}.{module_name}")
                if hasattr(module, name):
                    globals()[name] = getattr(module, name)
                    return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
