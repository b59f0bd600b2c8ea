"""A hub and its members on in-memory API servers, with a stand-in for each member's own controllers."""

from base64 import b64encode
from contextlib import asynccontextmanager
from functools import partial

from servicescale.api.errors import InputError
from servicescale.api.federated_service import FederatedService
from servicescale.api.keys import Key
from servicescale.api.model import MAX_REPLICAS
from servicescale.api.times import format_time
from servicescale.federation.controllers import build_controllers
from servicescale.runtime.resources import (
    FEDERATED_SERVICES,
    MEMBER_CLUSTERS,
    NAMESPACES,
    NODES,
    PODS,
    SECRETS,
    SERVICE_DEPLOYMENTS,
)
from tests.fakes import FakeApiServer
from tests.federation.objects import build_member_cluster, build_service, build_template

POD_START_SECONDS = 1
BROKEN_IMAGE = "app:broken"
WEB = Key("shop", "web")


def get_image(spec):
    return spec["template"]["spec"]["containers"][0]["image"]


class FakeMember:
    """Pods are ready a second after they are asked for. A broken image fails, and the old pods stay."""

    def __init__(self, env, cores, on_pods):
        self.server = FakeApiServer(env.loop, env.clock)
        self.server.pod_shutdown_seconds = None
        # By service: the ready pods, and the image that they run.
        self.ready = {}
        self.images = {}
        self.schedules_pods = True
        # As an intent of the member's own would.
        self.max_replicas = MAX_REPLICAS
        self._env = env
        self._on_pods = on_pods
        self.server.put(NAMESPACES, {"metadata": {"name": "shop"}})
        status = {"allocatable": {"cpu": cores, "pods": 5 * cores}, "conditions": [{"type": "Ready", "status": "True"}]}
        labels = {"topology.kubernetes.io/zone": "a"}
        self.server.put(NODES, {"metadata": {"name": "node", "labels": labels}, "status": status})
        self.server.react(SERVICE_DEPLOYMENTS, self._on_deployment, delay=0.01)
        self.server.store.listeners.append(self._collect_garbage)

    def find_spec(self, key=WEB):
        return (self.server.find(SERVICE_DEPLOYMENTS, key) or {}).get("spec")

    def break_pods(self):
        """No pod is ready until `resume`. As in a real member, the outcome of the generation stands."""
        self.schedules_pods = False
        raw = self.server.get(SERVICE_DEPLOYMENTS, WEB)
        self._set_pods(WEB, 0, raw["spec"]["template"])
        ready = {"type": "Ready", "status": "False", "reason": "Progressing", "message": "no pod is available"}
        status = {"conditions": [ready], "readyReplicas": 0, "availableReplicas": 0}
        self.server.edit(SERVICE_DEPLOYMENTS, WEB, {"status": status})

    def resume(self):
        """Run the pods that were held back."""
        self.schedules_pods = True
        self.max_replicas = MAX_REPLICAS
        self._finish(self.server.get(SERVICE_DEPLOYMENTS, WEB))

    def cut_off(self):
        fault = self.server.fail(0, "connection refused", times=None)
        self.server.cut_watches()
        return fault

    def _collect_garbage(self, resource, old, new):
        if resource == SERVICE_DEPLOYMENTS and new is None:
            self._set_pods(Key.of(old), 0, old["spec"]["template"])

    def _on_deployment(self, old, new):
        if new and (old is None or old["metadata"]["generation"] != new["metadata"]["generation"]):
            key = Key.of(new)
            self._set_pods(key, min(self.ready.get(key, 0), new["spec"]["replicas"]), new["spec"]["template"])
            self._report(new, "InProgress")
            self._env.loop.call_later(POD_START_SECONDS, self._finish, new)

    def _finish(self, raw):
        key = Key.of(raw)
        spec = raw["spec"]
        if self.find_spec(key) != spec:
            return
        is_broken = get_image(spec) == BROKEN_IMAGE
        if not self.schedules_pods:
            self._put_pods(key, range(self.ready[key], spec["replicas"]), spec["template"], node="")
            return
        if not is_broken:
            self.images[key] = get_image(spec)
        if key in self.images:
            self._set_pods(key, min(spec["replicas"], self.max_replicas), spec["template"])
        self._report(raw, "Failure" if is_broken else "Success")

    def _set_pods(self, key, count, template):
        for pod in self.server.list(PODS, labels=f"service={key.name}"):
            if int(pod["metadata"]["name"].rpartition("-")[2]) >= count:
                self.server.delete(PODS, Key.of(pod), force=True)
        self._put_pods(key, range(self.ready.get(key, 0), count), template, node="node")
        self.ready[key] = count
        self._on_pods()

    def _put_pods(self, key, numbers, template, node):
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{key.name}-h", "uid": "u", "controller": True}
        labels = {"service": key.name, "pod-template-hash": "h"}
        since = format_time(self._env.clock.now())
        refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "lastTransitionTime": since}
        for number in numbers:
            metadata = {
                "namespace": "shop",
                "name": f"{key.name}-{number}",
                "labels": labels,
                "ownerReferences": [owner],
            }
            status = {"phase": "Running"} if node else {"conditions": [refusal]}
            self.server.put(
                PODS, {"metadata": metadata, "spec": template["spec"] | {"nodeName": node}, "status": status}
            )

    def _report(self, raw, outcome):
        key = Key.of(raw)
        if self.find_spec(key) is None:
            return
        ready = {"type": "Ready", "status": str(outcome == "Success"), "reason": outcome, "message": "so it reports"}
        status = {
            "observedGeneration": raw["metadata"]["generation"],
            "workflowStatus": outcome,
            "conditions": [ready],
            "desiredReplicas": min(raw["spec"]["replicas"], self.max_replicas),
            **dict.fromkeys(("replicas", "readyReplicas", "availableReplicas"), self.ready[key]),
        }
        self.server.edit(SERVICE_DEPLOYMENTS, key, {"status": status})


class FakeFleet:
    """Every Success that the hub reports is checked against what the members really run, at that moment."""

    def __init__(self, env, **cores_by_member):
        self.env = env
        self.hub = env.server
        self.members = {}
        # The ready pods of `web` over all members, after each change.
        self.ready_totals = []
        self.false_successes = []
        for name, cores in cores_by_member.items():
            self.add_member(name, cores)
        self.hub.store.listeners.append(self._check_success)
        self.process = None

    def __getitem__(self, name):
        return self.members[name]

    def start(self, **options):
        build = partial(build_controllers, namespace="servicescale", open_member=self._open_member)
        self.process = self.env.start(federation=build, **options)
        return self

    def add_member(self, name, cores):
        self.members[name] = FakeMember(self.env, cores, self._record_ready_total)
        self.put_kubeconfig(name, name)
        self.hub.put(MEMBER_CLUSTERS, build_member_cluster(name))

    def put_kubeconfig(self, name, text):
        """Here a kubeconfig is the name of the member that it leads to."""
        data = {"value": b64encode(text.encode()).decode()}
        self.hub.put(SECRETS, {"metadata": {"namespace": "servicescale", "name": name}, "data": data})

    def create(self, *arguments, **options):
        self.hub.put(FEDERATED_SERVICES, build_service(*arguments, **options))

    def deploy(self, *arguments, **options):
        self.create(*arguments, **options)
        self.wait_for("Success", name=options.get("name", "web"))
        self.ready_totals.clear()
        return self

    def edit(self, **spec):
        self.hub.edit(FEDERATED_SERVICES, WEB, {"spec": spec})

    def set_version(self, version):
        self.edit(service={"template": build_template(version)})

    def drain(self, name, drain=True):
        self.hub.edit(MEMBER_CLUSTERS, name, {"spec": {"drain": drain}})

    def get_status(self, name="web"):
        service = FederatedService.parse(self.hub.get(FEDERATED_SERVICES, f"shop/{name}"))
        assert service.status.observed_generation == service.metadata.generation
        return service.status

    def wait_for(self, outcome, name="web"):
        self.env.wait_until(lambda: self.get_status(name).workflow_status == outcome)

    def wait_for_reason(self, reason, name="web", timeout=60):
        self.env.wait_until(lambda: self.get_status(name).find_condition("Ready").reason == reason, timeout)
        return self.get_status(name).find_condition("Ready")

    def wait_for_pods(self, timeout=60, **expected):
        self.env.wait_until(lambda: self.count_pods() == expected, timeout)

    def count_pods(self, key=WEB):
        return {name: member.ready[key] for name, member in self.members.items() if member.ready.get(key)}

    def list_images(self):
        return {name: get_image(spec) for name, member in self.members.items() if (spec := member.find_spec())}

    def count_writes(self):
        servers = [self.hub, *(member.server for member in self.members.values())]
        return sum(len(server.find_writes()) for server in servers)

    @asynccontextmanager
    async def _open_member(self, kubeconfig):
        if kubeconfig.decode() not in self.members:
            raise InputError("it is not valid YAML")
        yield self.members[kubeconfig.decode()].server.connect()

    def _record_ready_total(self):
        self.ready_totals.append(sum(self.count_pods().values()))

    def _check_success(self, resource, old, new):
        if resource != FEDERATED_SERVICES or old is None or new is None:
            return
        before, after = (_read_outcome(raw) for raw in (old, new))
        if before == after or after != (new["metadata"]["generation"], "Success"):
            return
        key = Key.of(new)
        pods = self.count_pods(key)
        images = {self.members[name].images[key] for name in pods}
        if sum(pods.values()) != new["spec"]["replicas"] or images - {get_image(new["spec"]["service"])}:
            self.false_successes.append((pods, images))


def _read_outcome(raw):
    return raw["status"].get("observedGeneration"), raw["status"].get("workflowStatus")
