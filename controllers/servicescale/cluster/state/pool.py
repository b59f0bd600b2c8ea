"""Converts a parsed NodePool for nodepack. `convert.nodes.convert_pool` does the same for a raw manifest."""

from collections.abc import Iterable, Sequence

from nodepack import InstanceType, Pool, Requirement, Resources
from nodepack import Workload as PodGroup
from nodepack.quantity import sum_resources
from servicescale.api.nodepool import NodePool
from servicescale.cluster.convert.aliases import add_stable_labels
from servicescale.cluster.convert.constraints import find_values_problem
from servicescale.cluster.convert.nodes import convert_spare_capacity, normalize_requirements
from servicescale.cluster.state.node import convert_taints
from servicescale.manifests.fields import FieldError, Fields


def convert_node_pool(pool: NodePool, instance_types: Sequence[InstanceType], usage: Iterable[Resources] = ()) -> Pool:
    """`usage` has an entry for each node that the pool has already. Raises FieldError for a bad limit or value."""
    template = pool.spec.template
    return Pool(
        name=pool.metadata.name,
        instance_types=instance_types,
        requirements=convert_pool_requirements(pool),
        labels=add_stable_labels(template.metadata.labels or {}),
        taints=convert_taints(template.spec.taints),
        weight=pool.spec.weight or 0,
        # The model keeps quantities as text. Reading them through Fields puts the field's path in an error.
        limits=Fields({"limits": pool.spec.limits}, ("spec",)).resources("limits"),
        usage=sum_resources(usage),
        min_priority=pool.spec.expendable_pods_priority_cutoff,
        spare=convert_spare_pods(pool),
    )


def convert_spare_pods(pool: NodePool) -> tuple[PodGroup, ...]:
    """Raises FieldError for a bad quantity."""
    spec = Fields({"spareCapacity": [entry.dump() for entry in pool.spec.spare_capacity or ()]}, ("spec",))
    return convert_spare_capacity(spec, pool.metadata.name, convert_taints(pool.spec.template.spec.taints))


def convert_pool_requirements(pool: NodePool) -> tuple[Requirement, ...]:
    """Raises FieldError if a requirement's values do not suit its operator."""
    requirements = []
    for index, declared in enumerate(pool.spec.template.spec.requirements):
        requirement = Requirement(declared.key, declared.operator, declared.values, declared.min_values or 0)
        if problem := find_values_problem(requirement):
            raise FieldError(("spec", "template", "spec", "requirements", index, "values"), problem)
        requirements.append(requirement)
    return normalize_requirements(requirements)
