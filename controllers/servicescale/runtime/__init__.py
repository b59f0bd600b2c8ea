"""What every controller runs on. It has the parts of controller-runtime, and knows nothing of scaling.

Changes come in through `client`, whose `Api` sends requests over a `transport` with `credentials`, addresses
`resources`, reads JSON with `codec` and raises `errors`. `factory` holds one `reflector`, a list and a watch, for each
resource. The reflector feeds every `informer` of that resource, and each informer keeps only its own parsed form in a
`cache`. `sync` waits for the first lists, and `listing` lists with no cache.
The credentials come from a `kubeconfig`, which may name an `exec_plugin`.

A cache's handlers add keys to a `queue`, from which the workers of a `controller` reconcile them. `shares` bounds the
workers that slow and failing keys hold. Writes go out through the informer, which stores each reply, so a reconcile
never sees a state older than its own last write. `status` writes a status and `events` records Events. `flux`
is a small controller that warns of what Flux will undo.

`manager` runs one process. It builds the groups of controllers, lets each work while it holds its Lease (`election`),
serves `probes`, and stops if any of its `tasks` dies. All read time from the injected `clock`, which
`server_clock` checks against the API server's. `logs`, `metrics`, `tracing` and `telemetry` report what happens.
"""
