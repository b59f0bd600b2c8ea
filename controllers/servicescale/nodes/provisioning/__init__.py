"""Launches nodes for pending pods, and gets the scheduler to put the pods where they were planned.

Pending pods wait in `batcher`'s window. `controller` then takes a `snapshot`, in which `reservations` has seated the
pods that already have a node in flight, and asks `decision` what to do. `scheduling` packs the remaining pods, each
new node becomes a NodeClaim, and `pod_events` tells each pod the outcome. `failover` does the same for a failover's
pods, before they exist. Before either plans a pod again, `launch_review` records the nodes that did not run it, with
the cause that `plan_check` finds. `spare` launches nodes for the room that a pool keeps free, and `startup_timer`
measures how long pods take to become ready.

A new node joins cordoned. Once it is ready, `uncordon` writes each pod's `nomination` and lifts the cordon, when
`uncordon_decision` says so.
"""
