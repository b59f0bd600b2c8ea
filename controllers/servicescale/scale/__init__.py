"""The `scale` group: it turns each ServiceScale's intents into the replica count of its workload.

`controller` builds a `view.ScaleView` from its caches. `housekeeping` first tidies the intents themselves: it removes
expired ones, and adopts a workload's present count. `decision` then resolves the intents and says what to write, with
the help of `scale_down_delay` (an intent has vanished) and `conflicts` (someone else writes replicas). `writes` sends
that write. `readiness`, `status`, `history` and `peak` say what to report, and `failover_burst` which reports can
wait. `scaled_objects` follows KEDA, if installed.

Two small controllers share the group's lease: `healer` repairs wedged rollouts, and `uninstall` keeps the uninstall
lock.
"""
