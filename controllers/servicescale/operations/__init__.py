"""What the commands do, apart from how a user asks for it and how the answer is shown.

An operation takes an `Api` and a request, and returns a value or raises `UserError`. It prints nothing: whatever a
user should hear while it runs goes to a `reporting.Reporter`. Any front end can therefore give the same answers.

- One service: `references` turns `deploy/web` into the ServiceScale that `governance` finds in charge. `intents` writes
  to that ServiceScale, `explain` says why it has its count, and `wait` follows it to an outcome.
- Many services: `bulk_intents`, `adoption`, `failover`, `status`, `doctor` and `recommend`.
- Nodes: `explain_node` and `catalog`.
- With no cluster: `pack`, `importing` and `simulation`.
- Shared: `objects` reads and polls, `leaders` notices a missing controller, `applied` tells what a manifest holds,
  `errors` words an API error, `durations` parses lengths of time, and `contexts` expands the globs of `--context`.
"""
