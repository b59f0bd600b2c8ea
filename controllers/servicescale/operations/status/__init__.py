"""The hand-over page: what is going on in one cluster, and what needs attention.

`summary.summarize` is a pure function from `model.ClusterObjects` to a `ClusterSummary`. It runs each section in
`summary.SECTIONS`: `failovers`, `federation`, `overrides`, `schedules`, `autoscalers`, `zones`, `pods` and `health`.
`reading` lists the objects for a command. A front end with caches fills `ClusterObjects` from an informer for each of
`summary.SOURCES`.

To add a section, declare the kinds that it reads as `Source`s, write a generator of `StatusItem`s, and list its
`Section` in `summary.SECTIONS`.
"""
