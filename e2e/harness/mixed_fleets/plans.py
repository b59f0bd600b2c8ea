"""What `failover plan` says of one fleet, live and from files. It runs in this process, which saves a second a plan."""

import json
import threading
from dataclasses import replace

from e2e.harness.mixed_fleets.deployed import RESOURCES
from e2e.harness.mixed_fleets.objects import FLEET
from servicescale.api.failover import Failover
from servicescale.operations.failover import plan
from servicescale.operations.failover.assumptions import AssumptionFlags
from servicescale.operations.failover.incident import IncidentRequest
from servicescale.operations.reporting import Reporter
from servicescale.runtime.resources import NAMESPACES

_SILENT = Reporter(info=lambda _: None, warn=lambda _: None)
# The first plan from files parses source for its schemas, which CPython 3.11 cannot do on two threads at once.
_ONE_AT_A_TIME = threading.Lock()


def plan_live(deployed):
    """The planner lists only this fleet's objects, as if it had the cluster to itself."""
    api = deployed.cluster.api

    def send_for_fleet(credentials, request):
        if "limit" in request.params or "watch" in request.params:
            request = request._replace(params={**request.params, "labelSelector": f"{FLEET}={deployed.name}"})
        return api.transport(credentials, request)

    failover = Failover.parse(deployed.objects.build_failover(active=False))
    planned = plan.plan_from_cluster(replace(api, transport=send_for_fleet), failover, (), _SILENT)
    return deployed.cluster.run(planned).document


def plan_from_dump(deployed, path):
    """Write the fleet to `path` as `kubectl get -o json` would, and plan from that."""
    items = [raw for resource in (NAMESPACES, *RESOURCES) for raw in deployed.list_objects(resource)]
    items.append(deployed.objects.build_failover(active=False))
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    with _ONE_AT_A_TIME:
        planned = plan.plan_from_files([str(path)], deployed.name, IncidentRequest(), AssumptionFlags(), (), _SILENT)
    return planned.document
