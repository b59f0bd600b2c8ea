"""A cluster's pods, nodes and pools, as input for nodepack.

`convert` turns one Kubernetes object into its nodepack form, and two paths use it. `state` follows a live cluster
through informers. `snapshot` reads a set of manifests, which `manifest_index` first sorts by kind and owner. Both give
a `nodepack.Cluster` whose pod groups have their workload's `WorkloadRef` as their key. `scale_down` predicts which of
those pods a scale-down removes, `capacity` adds them up by zone and tier, and `well_known` names the upstream
annotations and taints.

`manifests`, `snapshot_pods`, `snapshot_nodes` and `snapshot_references` only re-export names for users of the library.
`snapshot` reads each sort of object through `manifest_nodes`, `manifest_pods` and `manifest_workloads`.
"""
