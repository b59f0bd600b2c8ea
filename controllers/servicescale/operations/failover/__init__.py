"""Planning, starting, following and stopping a Failover.

`incident` turns a user's request into the spec that it leads to. `preview` says quickly which services that spec
selects, and `plan` runs the failover planner on it. `activation` writes `spec.active` and `spec.incident`, and
`progress` reads the status until the controllers have carried the change out. `holds` pauses and steps a failback.
`size` finds the nodes that can go. It and `plan` get their warnings of dependencies from `undeclared`.

`runs` reads the FailoverRuns, `report` says what one shows, and `report_formats` prints that with its `chart`.
"""
