"""One watch of each kind for all the fleets, so that waiting costs the API server nothing."""

from collections import defaultdict

from e2e.harness.mixed_fleets.objects import FLEET
from e2e.harness.waiting import eventually
from servicescale.runtime.informer import Informer
from servicescale.runtime.resources import NODES, PODS, PVCS, SERVICE_SCALES

_WATCHED = (NODES, PODS, PVCS, SERVICE_SCALES)


class FleetWatches:
    def __init__(self, cluster):
        self._cluster = cluster
        self._objects = defaultdict(dict)
        self._tasks = []

    def __enter__(self):
        for resource in _WATCHED:
            informer = Informer(self._cluster.api, resource, dict, params={"labelSelector": FLEET})
            informer.subscribe(lambda key, old, new, resource=resource: self._store(resource, key, old, new))
            self._tasks.append(self._cluster.start(informer.run()))
            eventually(lambda informer=informer: informer.is_healthy)
        return self

    def __exit__(self, *_):
        for task in self._tasks:
            task.cancel()

    def list(self, resource, fleet_name):
        return list(self._objects[resource, fleet_name].values())

    def _store(self, resource, key, old, new):
        objects = self._objects[resource, (new or old)["metadata"]["labels"][FLEET]]
        if new:
            objects[key] = new
        else:
            del objects[key]
