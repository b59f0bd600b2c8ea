"""Finding what is wrong in a cluster, each problem with its fix. Nothing is written.

`runner.run_checks` gives each check in `checks.CHECKS` the same `inventory.Inventory`, which lists a kind once, and
collects the problems that the checks yield. The checks of PodDisruptionBudgets are in `pdbs`, and that of field
managers is in `flux`. `ungoverned` counts the pods that no ServiceScale governs.
"""
