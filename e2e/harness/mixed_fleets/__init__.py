"""A differential test of a failover's verdict, on seeded fleets that mix the workloads and faults of real clusters.

`design` draws a fleet from a seed, and `objects` writes it as manifests. `deployed` runs it in a cluster, which
`watches` follow and `storage` makes volumes for. `plans` asks the planner, live and from files. `trial` then fails the
fleet over and sees what happens, and `results` judges and counts the outcomes.
"""
