"""The `deployment` group: it turns each ServiceDeployment into a workload, a ServiceScale and a PodDisruptionBudget.

`controller` builds a `view.DeploymentView` from its caches. `decision` says which children differ from the manifests
that `children` builds, and `writes` applies those, once `field_ownership` has taken over what others added. `status`
then follows the chain from the ServiceDeployment's generation to the pods. The count goes into the ServiceScale as the
intent `deployment`: only the `scale` group writes `replicas`. After a Failure, `rollback` may put the last template
that succeeded in place of the spec's.
"""
