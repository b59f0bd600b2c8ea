"""Workloads of any kind: Deployments, StatefulSets, CloneSets, Rollouts, and whatever else has `spec.replicas`.

`kinds` lists the known kinds, and `custom_kinds` reads from a CRD where any other keeps its counts. `refs` identifies
one workload, and `owners` finds the workload of a pod.
`pod_resources` adds up what a pod requests. `informers` watches each kind on demand and parses its objects into
`workload.ScalableWorkload`. From that view, `rollout` computes the progress toward a replica count and
`replicasets` finds a wedged rollout. `priorities` orders the writes that follow. `autoscalers` reads the
HorizontalPodAutoscaler of a service.
"""
