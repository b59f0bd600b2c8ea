"""A NodeClass's `spec.clusterAPI`: the MachineDeployments that may be resized."""

from dataclasses import field
from typing import Annotated

from pydantic import Field

from servicescale.api.model import Model, forbid_changes, model
from servicescale.api.selectors import Selector

_Name = Annotated[str, Field(pattern="^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=63)]


@model
class ClusterApiClass(Model):
    """Cluster API MachineDeployments that carry Cluster Autoscaler's min-size and max-size annotations."""

    cluster_name: Annotated[_Name, forbid_changes("clusterName")]
    """The name of this cluster's Cluster object."""
    namespace: Annotated[_Name, forbid_changes("namespace")]
    """Its namespace in the management cluster."""
    selector: Selector = field(default_factory=Selector)
    adopt_into_node_pool: _Name | None = None
    """A NodePool of this class. It takes over the Machines that no NodeClaim ordered, as far as they are above their
    group's minimum size, and removes them as it does its own nodes. If absent, such Machines are never removed."""
