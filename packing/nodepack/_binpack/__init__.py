"""Chooses the cheapest new nodes for the pods that no existing node takes: variable-sized vector bin packing.

1. `purchase` takes the demand that `nodepack._scheduling` collected, and offers it to the pools in order of weight.
   It fills a pool's capacity reservations with `greedy` first, and the steps below buy nodes for the rest.
2. `problem` restates the demand as pure bin packing, with only the Pareto-optimal launch options as bins.
3. `search` finds a cheap `solution`. It starts with `greedy`, which values items by the dual `prices` of the LP
   relaxation and fills candidate bins with `knapsack`. While the cost is well above the relaxation's, it goes on with
   `column_generation`, and with ruin and recreate.
4. `purchase` turns the solution back into planned nodes, which `working_plan` keeps between rounds.
5. `result` builds the public `Plan`, and `choices` gives each new node its fallback launch choices.

Terms:

- A *unit* is one pod, or several that pod affinity keeps on one node.
- An *item* is a type of unit. The units of one item have one size and suit the same launch options.
- A *bin* is a type of node: one launch option, of which any number can be bought.
- A *pattern* is the contents of one node: a bin, and so many units of each of some items.
- *Work* is effort, in rough microseconds. It is counted and not timed, so the same input gives the same plan.

The constants that steer the heuristics are empirical. Check a change to one with `hack/bench_packing.py`.
Comments give array shapes in parentheses, such as (items, resources).
"""
