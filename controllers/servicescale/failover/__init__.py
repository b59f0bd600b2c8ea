"""The Failover orchestrator: it raises critical tiers, sheds low ones to make room, and later gives it all back.

Three controllers share the informers in `caches` and the memory in `state`, and never call one another:

1. `controller` sees `spec.active` and records the phase in the status. `phases` decides that status from each
   service's `progress`, the next `failback` step, the tiers' `timeline` and the `verdict`. `metrics` exports it.
2. `capacity_controller` runs the planner in `planning` against the pods and nodes. The planner orders caps and
   `floors`, and its other `results` go into the status. `deadlines` tells the planner which orders have had no effect.
3. `intent_controller` writes on each ServiceScale the intent that `policy` computes from the phase and those orders.

Two more controllers stand beside them, so that neither Prometheus nor a record can delay a failover:

- `gate_controller` asks `prometheus` for each gate, and `gates` judges the answers. `holds` says from those answers
  and from `spec.incident` whether the failback may move.
- `run_controller` writes a FailoverRun. `run_record` builds it from each status, in which `objectives` keeps the run's
  start, end and objectives.

With `--shed-steering`, `mark_controller` has `steering` mark the pods that the planner chose. `steered_sheds` says
which are still due, and how long their cap waits. `unmark_controller` takes leftover marks off.

Nothing here writes a workload: the scale controller resolves the intents and sets the counts. `services` holds the
view of the ServiceScales that the controllers and the planner share, and `reasons` the reason codes.

`tiers` says which tier a service counts as, and `promotion_cache` keeps its answer. `autoscaling` gives the floor past
an HPA's maximum, from what `autoscaler_tracker` has seen. `notices` has what the plan and the status say of both.
"""
