"""The commands that adopt workloads and hand them back, with no change of count and no pod restart.

`selection` says which workloads are meant. The package `handover` plans an adoption, and `release_plan` a release, with
no I/O. `adopt` and `release` carry the plans out, the latter through `handback`, and `outcomes` collects one result for
each workload. `trial` tells `adopt` when to leave autoscalers alone. For what is applied from Git or a chart, `files`
writes the same plan as manifests.
"""
