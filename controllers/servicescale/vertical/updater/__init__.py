"""Brings running pods to their recommended size.

`changes` finds the pods that have the wrong size, and `limits` keeps each above its own peak. `decision` picks those
to resize or evict now, and `replacements` checks that earlier evictions did some good. All four are pure. `updater`
adds what the cluster allows (PDBs, surges, room on nodes, failovers), with `restarts` counting the pods that a resize
takes down. `pod_writes` makes the writes.
"""
