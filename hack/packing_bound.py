"""A lower bound on the cost of any plan for a packing case. It uses nothing of the packer.

A plan buys whole nodes, and puts every pod on one. A node's pods must fit in its room, and the counts of a spread
workload in the zones differ by at most one. Any other rule, such as anti-affinity, only forbids plans, so a bound that
ignores it still holds. Each bound's docstring says why no plan costs less. That is exact up to the tolerances of
HiGHS, about one part in a million.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import highspy
import numpy as np
from numpy.typing import NDArray

from hack.packing_case import CaseNodeType, PackingCase

Floats = NDArray[np.float64]

# Each bound is tried only up to a size at which it takes seconds.
MAX_PODS_FOR_ZONE_BOUND = 100
MAX_SIZES_FOR_CONFIGURATION_BOUND = 40
# Effort is counted and not timed, so a case always gets the same bound. Stopping early only makes it looser.
MAX_BRANCH_NODES = 100_000
MAX_PRICING_ROUNDS = 50
# A search stops when its bound is within this share of its best solution.
MAX_SEARCH_GAP = 1e-4
# Each resource is scaled so that the largest node has this much, which keeps bytes within the solver's range.
SCALED_ROOM = 1000


def compute_lower_bound(case: PackingCase) -> float:
    """Return the greatest of the bounds that the case is small enough for, or 0 if there is none."""
    bounds = [0.0]
    if sum(workload.replicas for workload in case.workloads) <= MAX_PODS_FOR_ZONE_BOUND:
        bounds.append(compute_zone_bound(case))
    if len({workload.size for workload in case.workloads}) <= MAX_SIZES_FOR_CONFIGURATION_BOUND:
        bounds.append(compute_configuration_bound(case))
    return max(bounds)


def compute_zone_bound(case: PackingCase) -> float:
    """Buy whole nodes and put whole pods in each zone, but let the nodes of a zone pool their room.

    The counts of any plan solve this integer program at the plan's cost, once its zones, which are all alike, are
    sorted by cost. So no plan is below the dual bound of branch and bound, wherever that stops. The bound is tight for
    a few small pods, where the waste comes from the sizes in which nodes are sold.
    """
    node_types = find_useful_node_types(case)
    if not node_types:
        return 0.0
    unit = compute_resource_units(node_types)
    room = np.array([node_type.room for node_type in node_types]) / unit
    size = np.array([workload.size for workload in case.workloads]) / unit
    price = np.array([node_type.price for node_type in node_types])

    solver = create_solver()
    nodes = solver.addIntegrals(case.zones, len(node_types))
    pods = solver.addIntegrals(case.zones, len(case.workloads))
    for index, workload in enumerate(case.workloads):
        solver.addConstr(pods[:, index].sum() == workload.replicas)
        if workload.is_spread:
            even_share = workload.replicas / case.zones
            for count in pods[:, index]:
                solver.changeColBounds(count.index, math.floor(even_share), math.ceil(even_share))
    for zone in range(case.zones):
        for resource in range(len(unit)):
            supply = (nodes[zone] * room[:, resource]).sum()
            demand = (pods[zone] * size[:, resource]).sum()
            solver.addConstr(supply - demand >= 0)
    zone_costs = [(nodes[zone] * price).sum() for zone in range(case.zones)]
    for cost, next_cost in pairwise(zone_costs):
        solver.addConstr(cost - next_cost >= 0)
    solver.setObjective(solver.qsum(zone_costs))
    solve(solver)
    return float(solver.getInfo().mip_dual_bound)


def compute_configuration_bound(case: PackingCase) -> float:
    """Put whole pods on each node, but buy fractions of nodes, in no zone: the Gilmore-Gomory LP, with Farley's bound.

    Give each pod any value. If no node can hold more than `ratio` times its price in value, then every plan costs at
    least the value of all pods over `ratio`. Column generation only looks for good values: validity rests on `ratio`
    alone, which comes from the dual bound of a knapsack for each type. The bound is tight for many large pods, where
    the waste is the room that is left on each node.
    """
    node_types = find_useful_node_types(case)
    if not node_types:
        return 0.0
    count_by_size: Counter[tuple[int, ...]] = Counter()
    for workload in case.workloads:
        if workload.replicas:
            count_by_size[workload.size] += workload.replicas
    unit = compute_resource_units(node_types)
    size = np.array(list(count_by_size)) / unit
    count = np.array(list(count_by_size.values()), dtype=np.float64)
    rows = np.arange(len(count))

    # The master problem has a row for each size, and starts with each pod on a node of its own.
    master = create_solver()
    for row, (pod_size, pod_count) in enumerate(count_by_size.items()):
        price = min(node_type.price for node_type in node_types if fits(pod_size, node_type.room))
        master.addRow(pod_count, np.inf, 0, [], [])
        master.addCol(price, 0, np.inf, 1, [row], [1])

    bound = 0.0
    for _ in range(MAX_PRICING_ROUNDS):
        solve(master)
        master_cost = master.getObjectiveValue()
        value = np.maximum(master.getSolution().row_dual, 0)
        ratio = 1.0
        for node_type in node_types:
            type_ratio, contents = solve_knapsack(size, count, value / node_type.price, node_type.room / unit)
            ratio = max(ratio, type_ratio)
            if contents is not None:
                master.addCol(node_type.price, 0, np.inf, len(rows), rows, contents)
        bound = max(bound, float(value @ count) / ratio)
        # The knapsacks' own gap is in the bound too.
        if bound >= master_cost * (1 - 2 * MAX_SEARCH_GAP):
            break
    return bound


def solve_knapsack(size: Floats, count: Floats, value: Floats, room: Floats) -> tuple[float, Floats | None]:
    """Return an upper bound on the value that fits in `room`, and the best contents if they are worth more than 1."""
    solver = create_solver()
    columns = np.arange(len(count))
    solver.addVars(len(columns), np.zeros(len(columns)), count)
    solver.changeColsCost(len(columns), columns, value)
    solver.setMaximize()
    for resource, amount in enumerate(room):
        solver.addRow(-np.inf, amount, len(columns), columns, size[:, resource])
    # Most types are not worth their price even with fractions of pods, which is much quicker to show.
    solve(solver)
    if solver.getObjectiveValue() <= 1:
        return solver.getObjectiveValue(), None
    solver.setInteger(columns)
    solve(solver)
    contents = np.round(solver.getSolution().col_value)
    return solver.getInfo().mip_dual_bound, contents if contents @ value > 1 else None


def find_useful_node_types(case: PackingCase) -> list[CaseNodeType]:
    """Return the types that some cheapest plan keeps to: each can hold a pod, and no other is as cheap and as large."""
    sizes = {workload.size for workload in case.workloads if workload.replicas}
    useful: list[CaseNodeType] = []
    for node_type in sorted(case.node_types, key=lambda node_type: (node_type.price, -sum(node_type.room))):
        is_dominated = any(fits(node_type.room, cheaper.room) for cheaper in useful)
        if not is_dominated and any(fits(size, node_type.room) for size in sizes):
            useful.append(node_type)
    for size in sizes:
        if not any(fits(size, node_type.room) for node_type in useful):
            raise ValueError(f"the case has no plan: no instance type holds a pod of size {size}")
    if useful and useful[0].price <= 0:
        raise ValueError(f"prices must be above 0, and one is {useful[0].price}")
    return useful


def fits(size: Sequence[int], room: Sequence[int]) -> bool:
    return all(amount <= limit for amount, limit in zip(size, room, strict=True))


def compute_resource_units(node_types: Sequence[CaseNodeType]) -> Floats:
    max_room = np.max([node_type.room for node_type in node_types], axis=0)
    return np.asarray(np.maximum(max_room, 1) / SCALED_ROOM)


def create_solver() -> highspy.Highs:
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("mip_max_nodes", MAX_BRANCH_NODES)
    solver.setOptionValue("mip_rel_gap", MAX_SEARCH_GAP)
    # On programs this small, strong branching and the primal heuristics take most of the time.
    solver.setOptionValue("mip_pscost_minreliable", 0)
    for heuristic in ("feasibility_jump", "rens", "rins", "root_reduced_cost"):
        solver.setOptionValue(f"mip_heuristic_run_{heuristic}", False)
    return solver


def solve(solver: highspy.Highs) -> None:
    """Run the solver, and raise unless it ends with a bound: at the optimum, or at `MAX_BRANCH_NODES`."""
    solver.run()
    status = solver.getModelStatus()
    if status not in (highspy.HighsModelStatus.kOptimal, highspy.HighsModelStatus.kSolutionLimit):
        raise RuntimeError(f"HiGHS found no bound: {solver.modelStatusToString(status)}")
