"""The `federation` group: it runs in the hub, and places FederatedServices over MemberClusters.

`connections` keeps one `connection` to each member: it reads the Secret, has `kubeconfig` check it, probes the member,
and fills its `caches`. `permissions` is all that the hub may do there. `member_controller` writes what the connection
finds into the MemberCluster's status.

`controller` has `snapshot` build a `view` of one FederatedService from those caches, in which `loss` marks the members
that are lost. `decision` is pure, and takes four steps. `placement` divides the replicas: `homes` says where they
belong, `cover` who runs them for a lost or drained member, and both work on a `draft`, with `division`, `spread` and
each member's `room`. `orders` moves the members' counts towards that placement, new pods first. `rollout` says which
members may have the present spec. `status` reports it all.

The controller stores that status, and only then has `member_deployments` write the members' ServiceDeployments, so a
restart loses nothing. `ledger` subtracts from each member's room the pods that are ordered and do not exist yet.
"""
