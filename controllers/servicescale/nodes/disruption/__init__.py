"""Removes and replaces nodes that are empty, underutilized, drifted or expired. The terms are Karpenter's.

A *candidate* is a node that may be disrupted, a *method* is a ground for doing so, and a *command* is one decision: the
candidates to remove, and the replacements to launch first. `controllers` builds everything below.

Choosing a command:

1. `state` holds the informer caches, and `activity` the recent pod events of each node and pool. `expendable` says
   which pods need no other place.
2. `candidates` turns the caches into a frozen snapshot: each node's methods or blockers (`protections`, `backoffs`,
   `growth`), each pool's allowance (`budgets`), and the capacity that pods in transit will take (`pending_moves`).
3. `methods` computes the next command from the snapshot. `churn_guard` stops consolidation that saves nothing.
4. `controller` runs that loop and hands the command to the orchestrator. `reporting` decides which NodeClaims must be
   told why their node is kept, and `deletion_candidates` steers pods away from the nodes that will go next.
   `explanation` repeats steps 2 and 3 for `servicescale explain node/NAME`.

Executing a command:

5. `orchestrator` builds a view of the command, asks `steps` for the next step, and applies it through `actions`.
   `validation` re-reads the API server before each step that cannot be undone. The command's state is stored in
   NodeClaim annotations (`records`), so a restart resumes the command or rolls it back. `progress` holds the rest.
6. `evictor` evicts pods, after `surge_controller` has added a ready pod for each service that opted in.
7. The command ends by deleting the NodeClaim. `drain` then empties the node, as it does for every deleted NodeClaim.

`drift_controller` keeps the condition `Drifted` that step 2 reads. `repair_controller` deletes the claims of the
unhealthy nodes that `repair` selects, with no command. `reasons` lists the reason codes.
"""
