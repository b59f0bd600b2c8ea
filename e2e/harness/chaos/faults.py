"""What goes wrong during a chaos run. Each fault lasts until a step ends it."""

import socket
from collections import Counter
from contextlib import suppress
from functools import partial

from e2e.harness import manifests
from e2e.harness.admission import WEBHOOKS, build_hanging_webhook
from e2e.harness.operator import GROUPS
from e2e.harness.waiting import eventually
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import (
    DEPLOYMENTS,
    PODS,
    REPLICA_SETS,
    RESOURCE_QUOTAS,
    SERVICE_DEPLOYMENTS,
    SERVICE_SCALES,
)

_WATCHED = ("servicescales", "deployments", "failovers", "servicedeployments", "pods")
_CLOCK_STEP_SECONDS = (90, 3600, 2 * 86400)
_MAX_DEAD_NODES = 2
# An older fault ends when one more begins, so that the services also get times at which they can move.
_MAX_LASTING_FAULTS = 5


class Faults:
    def __init__(self, region, fleet, controllers, sandbox, random):
        self._region = region
        self._ns = region.ns
        self._fleet = fleet
        self._controllers = controllers
        self._sandbox = sandbox
        self._random = random
        # How to end each fault that is in force, by what it affects.
        self._endings = {}
        self.counts = Counter()

    def end_one(self):
        if self._endings:
            self._end(self._random.choice(list(self._endings)))

    def end_all(self, kind=None):
        for key in list(self._endings):
            if kind in (None, key[0]):
                self._end(key)

    def disturb_requests(self):
        group = self._random.choice(GROUPS)
        resource = self._random.choice(_WATCHED)
        proxy = self._controllers.get_proxy(group)
        disturbances = [
            partial(proxy.delay, resource, 1),
            partial(proxy.freeze, resource),
            partial(proxy.lose_reply, resource, times=3),
            partial(proxy.fail, resource, 500, times=3),
            partial(proxy.fail, resource, 429, times=2),
            partial(proxy.fail, resource, 410, verb="watch", times=1),
        ]
        self._random.choice(disturbances)()
        self._begin("disturbed requests", group, proxy.heal)

    def hang_webhook(self):
        self.end_all("hanging webhooks")
        resource, operation = self._random.choice(
            [(DEPLOYMENTS, "UPDATE"), (SERVICE_SCALES, "UPDATE"), (PODS, "CREATE")]
        )
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        webhook = build_hanging_webhook(self._ns, listener, resource, operation, self._random.randint(1, 3))
        webhook["webhooks"][0] |= {
            "failurePolicy": self._random.choice(("Fail", "Ignore")),
            # The steps' own writes pass, so that it is known what each writer has asked for.
            "matchConditions": [{"name": "others", "expression": "request.userInfo.username != 'admin'"}],
        }

        def end():
            self._ns.delete(WEBHOOKS, webhook["metadata"]["name"])
            listener.close()
            self.retry_pod_creation()

        self._begin("hanging webhooks", None, end)
        self._ns.cluster.create(WEBHOOKS, webhook)

    def set_quota(self):
        self.end_all("quotas")
        hard = {self._random.choice(("pods", "requests.cpu")): str(self._random.randint(8, 28))}
        self._ns.apply(manifests.manifest("v1", "ResourceQuota", "chaos", {"hard": hard}))

        def end():
            self._ns.delete(RESOURCE_QUOTAS, "chaos")
            self.retry_pod_creation()

        self._begin("quotas", None, end)

    def lose_node(self):
        live = [node for node in self._fleet.nodes if ("dead nodes", node) not in self._endings]
        if len(self._fleet.nodes) - len(live) < _MAX_DEAD_NODES:
            node = self._random.choice(live)
            self._region.lose_node(node)
            self._begin("dead nodes", node, partial(self._region.set_offline, node, False))

    def step_clock(self):
        group = self._random.choice(GROUPS)
        self._controllers.set_clock(group, self._random.choice((1, -1)) * self._random.choice(_CLOCK_STEP_SECONDS))
        self._begin("clock steps", group, partial(self._controllers.set_clock, group, 0))

    def make_service_unreadable(self):
        name = self._random.choice(self._fleet.deployed)
        too_deep = 1
        for _ in range(150):
            too_deep = {"a": too_deep}

        def set_extra(value):
            self._ns.patch(SERVICE_DEPLOYMENTS, name, {"spec": {"template": {"extra": value}}})

        set_extra(too_deep)
        self._begin("unreadable ServiceDeployments", name, partial(set_extra, None))

    def add_unreadable_pod(self):
        self.end_all("unreadable pods")
        self.end_all("quotas")
        pod = self._region.template("unreadable")
        term = {"matchExpressions": [{"key": "size", "operator": "Gt", "values": ["large"]}]}
        affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
        pod["spec"] |= {"nodeName": self._random.choice(self._fleet.nodes), "affinity": affinity}
        pod["metadata"] |= {"name": "unreadable", "namespace": self._ns.namespace}

        def create():
            # The API server may go on applying a deleted quota for a moment.
            with suppress(ApiError):
                return self._ns.cluster.create(PODS, pod)

        eventually(create)
        self._begin("unreadable pods", None, partial(self._ns.delete, PODS, "unreadable", gracePeriodSeconds=0))

    def crash_controller(self):
        self._controllers.crash(self._random.choice(GROUPS))
        self.counts["controller crashes"] += 1

    def restart_apiserver(self):
        # A process that is still starting would exit, for Kubernetes to start it again.
        self._controllers.wait_started()
        self._sandbox.restart_apiserver()

        def answers():
            with suppress(ApiError):
                return all(self._ns.all(resource) for resource in (SERVICE_SCALES, SERVICE_DEPLOYMENTS, DEPLOYMENTS))

        eventually(answers)
        self.counts["API server restarts"] += 1

    def retry_pod_creation(self):
        """A ReplicaSet whose pods were refused backs off for up to 17 minutes, unless it changes."""
        patch = {"metadata": {"labels": {"retried": str(self._random.random())}}}
        for replica_set in self._ns.all(REPLICA_SETS):
            if replica_set["status"]["replicas"] < replica_set["spec"]["replicas"]:
                try:
                    self._ns.patch(REPLICA_SETS, replica_set["metadata"]["name"], patch)
                except ApiError as error:
                    if error.status != 404:
                        raise

    def _begin(self, kind, subject, end):
        self.counts[kind] += 1
        self._endings[kind, subject] = end
        if len(self._endings) > _MAX_LASTING_FAULTS:
            self._end(next(iter(self._endings)))

    def _end(self, key):
        self._endings.pop(key)()
