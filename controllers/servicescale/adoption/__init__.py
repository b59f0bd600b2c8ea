"""The controller group that adopts the workloads that a selector names, and follows their tier label.

`scope` says which workloads are meant, and `caches` follows those, their ServiceScales and their HPAs. From the caches,
`controller` only finds the workloads that need a look. `adopter` reads each of those directly, plans it by the rules of
`servicescale adopt`, which are in the package `handover`, and writes. `tiers` decides whether the label or someone else
sets a tier. The outcomes are events on the workload, with the codes in `reasons`.
"""
