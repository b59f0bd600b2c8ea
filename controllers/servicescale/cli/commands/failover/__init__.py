"""`servicescale failover`.

`command`, `hold_commands` and `run_commands` declare the flags, and share those in `options`.
`actions` is what each subcommand does on one cluster: it calls the operations, asks the
user, and prints through `status_view` and `plan_view`.
"""
