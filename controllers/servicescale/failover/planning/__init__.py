"""The failover planner: whether the raised tiers fit, what must be shed for them, and what can be given back.

`from_cluster` (with `karpenter`) and `from_manifests` each build the same input, a `snapshot` of the capacity beside
one of the services. Where pods do not show a workload's `next_pod`, `workload_reader` reads its template, through
`background_reads`. Everything after that is pure. `demand` computes each `planned_service` and the pods that lack a
node. From the demand, `shedding` finds the least shed, `restore` what may come back, and `viability` the verdict, to
which `issues` adds what stands in the way besides room, with `quotas` and `quota_usage`. `tie_breaks` lists the other
victims that a ReplicaSet might pick. Where `simulations` of the `scenarios` show that some pods could take the room
that others need, `raise_order` puts the services in steps, and `current_step` says which still wait. `step_timing`
says which pods stop or start within that wait, with the `start_times` that a StatefulSet's pods have had.

While a Failover is engaged, `tier_order` moves floors: up by the pods on lost nodes, and down where a more critical
tier needs the room, which `giving_back` simulates for the verdict. `unknown_room` keeps the room of an unreadable pod
from looking free. Where sheds are steered, `steering` names the pods to mark, and forecasts the shed.

`refusals` takes out of the demand the pods that cannot be created, by `limit_ranges` or by `quota_allocation`, which
also finds what must go to make room in a quota. `recent_changes` says when a quota's usage may lag, and
`creation_retries` when a workload should try again. `lost_nodes` takes out the room of nodes that are not ready, and
`causes` says why a service waits. `peaks` turns the input into what it would be at the peak, and `placement` puts pods
that do not exist yet on nodes.

`assumptions` judges the same input without a zone, where `zone_spread` finds the pods that a spread would keep waiting.
`totals` gives a plan, and a cluster, in cores and memory. `fewest_nodes` searches for the nodes that a fleet
needs: it removes them in `removal_order`, and has `normal_day` schedule the pods on the rest. `tied_nodes` are never
removed, and `size_notes` has the warnings.

`planner` is the entry point for the capacity controller, and `oneshot` the one for commands.
"""
