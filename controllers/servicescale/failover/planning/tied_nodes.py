"""The nodes that a volume or a workload needs, whether or not a pod shows that today. Each comes with the reason."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from nodepack import Node, Volume
from nodepack.requirements import NODE_NAME
from servicescale.cluster.convert.references import References
from servicescale.cluster.manifest_index import DeclaredWorkload


def find_volume_nodes(nodes: Sequence[Node], references: References) -> dict[str, str]:
    """Return the nodes that alone can reach a claimed volume, as with a local disk."""
    names_by_label = defaultdict[tuple[str, str], set[str]](set)
    for node in nodes:
        for label in {**node.labels, NODE_NAME: node.name}.items():
            names_by_label[label].add(node.name)
    reasons: dict[str, str] = {}
    for claim, volume in references.list_bound_volumes():
        reachable = _find_reachable(volume, names_by_label)
        if len(reachable) == 1:
            reasons.setdefault(reachable.pop(), f"no other node can reach the volume of the claim {claim}")
    return reasons


def _find_reachable(volume: Volume, names_by_label: defaultdict[tuple[str, str], set[str]]) -> set[str]:
    """CSI drivers and local volumes state their topology with the operator In."""
    reachable: set[str] = set()
    for term in volume.topology:
        matches = []
        for requirement in term:
            if requirement.operator == "In":
                matches.append(
                    set[str]().union(*(names_by_label[requirement.key, value] for value in requirement.values))
                )
        if matches:
            reachable |= set.intersection(*matches)
    return reachable


def find_template_nodes(workloads: Iterable[DeclaredWorkload]) -> dict[str, str]:
    """A pod that runs has a `nodeName` anyway, so only its template shows that it must have this one."""
    reasons: dict[str, str] = {}
    for workload in workloads:
        with workload.manifest.fields() as fields:
            if node_name := fields["spec"]["template"]["spec"].string("nodeName"):
                reasons.setdefault(node_name, f"the template of {workload.ref.key} has it as its nodeName")
    return reasons
