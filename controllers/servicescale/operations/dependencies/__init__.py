"""Finds the dependencies between services that their pod templates reveal, for `deps` and `failover plan`.

`inventory` reads the objects from a cluster or from files. `addresses` picks the host names out of a container's
env and args, and `calls` follows each through a Service to the workloads behind it. `report` compares those calls
with `dependsOn` and the tiers, and `patches` builds the files that declare the missing ones.
"""
