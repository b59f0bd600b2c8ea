"""Whether a pod's selectors, affinity, volumes and tolerations admit a node, whatever room the node has."""

from nodepack import Node, Pod
from nodepack.pods import find_untolerated_taint
from nodepack.requirements import NODE_NAME, matches
from servicescale.cluster.state.node import StateNode


def can_run_on(pod: Pod, node: StateNode | Node) -> bool:
    labels = {**node.labels, NODE_NAME: node.name}
    if not matches(pod.node_selector, labels):
        return False
    for terms in (pod.node_affinity, *(volume.topology for volume in pod.volumes)):
        # An empty term matches no node.
        if terms and not any(term and matches(term, labels) for term in terms):
            return False
    return find_untolerated_taint(node.taints, pod.tolerations) is None
