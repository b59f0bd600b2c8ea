"""Converts raw Kubernetes objects into nodepack's values. The functions are pure, and raise FieldError for a bad field.

`pods` converts pods and pod templates, with `resources` for their requests and limits, `constraints` for their
scheduling rules, and `references` for the volumes and classes that they name. `nodes` converts Nodes and NodePools.
`aliases` gives node labels their stable names, and `daemon_sets` sizes a DaemonSet with the defaults from `admission`.
`conditions` reads whether a pod or a node is ready.
"""
