"""The `vertical` group: it recommends requests for each VerticalScale's containers, and updates pods to them.

`sampler` reads the pods' metrics once a round, and adds them to the histories in `recommender`. `controller` then
reconciles each VerticalScale whose estimates or pods have changed:

1. `targets` finds the workload and its HPAs, and `pods` has the sizes of its pods. `failed_pods` has those that ran
   out of memory.
2. `recommender` turns the history into a recommendation, and `node_fit` lowers that to what a node can hold.
3. `status` publishes the recommendation. The pod-sizing webhook reads it there, and applies it to new pods.
4. `updater` resizes or evicts the running pods that have the wrong size.

`savings` is the report of `servicescale recommend`.
"""
