"""Whatever an object holds, an informer stores a value or skips the object with a cause. No parser has a bug."""

import ast
import importlib
from functools import partial, reduce
from pathlib import Path
from types import SimpleNamespace

import pytest

import servicescale
from servicescale.adoption.caches import AdoptionCaches
from servicescale.adoption.scope import AdoptionScope
from servicescale.api.deployment import ServiceDeployment
from servicescale.api.failover import Failover
from servicescale.api.failover_run import FailoverRun
from servicescale.api.federated_service import FederatedService
from servicescale.api.member_cluster import MemberCluster
from servicescale.api.nodeclass import NodeClass
from servicescale.api.nodepool import NodePool
from servicescale.api.scale import ServiceScale
from servicescale.api.schedule import ScaleSchedule
from servicescale.api.vertical import VerticalScale
from servicescale.cluster.convert.admission import ContainerDefaults
from servicescale.cluster.convert.nodes import read_attach_limits
from servicescale.cluster.state import cluster, storage
from servicescale.cluster.state.node import StateNode, parse_claim
from servicescale.cluster.state.pod import StatePod
from servicescale.deployment.children import ChildPdb
from servicescale.eviction.pdb import Pdb
from servicescale.failover.planning import karpenter, unknown_room
from servicescale.failover.planning.quotas import Quota
from servicescale.federation.caches import _FailoverNeed
from servicescale.nodes.providers.sandbox.machines import SandboxMachine
from servicescale.operations.status import health, pods
from servicescale.runtime import flux, resources
from servicescale.runtime.cache import ObjectCache, ParseFailure
from servicescale.sandbox.nodes import SimulatedNode
from servicescale.sandbox.pods import SimulatedPod
from servicescale.scale import scaled_objects, uninstall
from servicescale.sizing.limit_ranges import LimitRange
from servicescale.vertical import targets
from servicescale.vertical.failed_pods import parse_failed_pod
from servicescale.vertical.pods import VerticalPod
from servicescale.vertical.recommender.checkpoints import Checkpoint
from servicescale.vertical.recommender.recommendation import UtilizationHpa
from servicescale.workloads.autoscalers import Autoscaler
from servicescale.workloads.refs import WorkloadRef
from servicescale.workloads.replicasets import ReplicaSet
from servicescale.workloads.workload import ScalableWorkload
from tests.fuzz import samples
from tests.fuzz.mutations import generate, mutate_value

ADOPTION = SimpleNamespace(_scope=AdoptionScope.parse())
PARSERS = {
    resources.PODS: [
        StatePod.parse,
        VerticalPod.parse,
        parse_failed_pod,
        unknown_room._parse_node_name,
        pods.WaitingPod.parse,
        SimulatedPod.parse,
    ],
    resources.NODES: [StateNode.parse, SimulatedNode.parse],
    resources.CSI_NODES: [read_attach_limits],
    resources.NAMESPACES: [cluster._parse_labels, partial(AdoptionCaches._parse_namespace, ADOPTION)],
    resources.CONFIG_MAPS: [uninstall._parse_lock_uid, SandboxMachine.from_config_map],
    resources.CRDS: [scaled_objects._parse_established_uid],
    resources.LEASES: [health._parse_lease],
    resources.PVCS: [storage._trim],
    resources.PERSISTENT_VOLUMES: [storage._trim],
    resources.STORAGE_CLASSES: [storage._trim],
    resources.RESOURCE_QUOTAS: [Quota.parse],
    resources.LIMIT_RANGES: [LimitRange.parse, ContainerDefaults.parse],
    resources.PDBS: [Pdb.parse, ChildPdb.parse],
    resources.HPAS: [WorkloadRef.of_autoscaler, UtilizationHpa.parse, Autoscaler.parse],
    resources.SCALED_OBJECTS: [scaled_objects._parse_target],
    resources.DAEMON_SETS: [cluster.parse_daemon_set, targets._parse_daemon_count],
    resources.DEPLOYMENTS: [
        partial(ScalableWorkload.parse, resources.DEPLOYMENTS),
        partial(AdoptionCaches._parse_workload, ADOPTION, resources.DEPLOYMENTS),
        pods._parse_refused_workload,
    ],
    resources.STATEFUL_SETS: [
        partial(ScalableWorkload.parse, resources.STATEFUL_SETS),
        partial(ScalableWorkload.parse, resources.CLONE_SETS),
    ],
    resources.REPLICA_SETS: [ReplicaSet.parse],
    resources.SERVICE_SCALES: [ServiceScale.parse, flux._parse_notice],
    resources.SERVICE_DEPLOYMENTS: [ServiceDeployment.parse],
    resources.FAILOVERS: [Failover.parse, _FailoverNeed.parse],
    resources.FAILOVER_RUNS: [FailoverRun.parse],
    resources.SCALE_SCHEDULES: [ScaleSchedule.parse],
    resources.FEDERATED_SERVICES: [FederatedService.parse],
    resources.MEMBER_CLUSTERS: [MemberCluster.parse],
    resources.NODE_POOLS: [NodePool.parse],
    resources.NODE_CLASSES: [NodeClass.parse],
    resources.NODE_CLAIMS: [parse_claim],
    resources.VERTICAL_SCALES: [VerticalScale.parse],
    resources.CHECKPOINTS: [Checkpoint.parse],
    karpenter.POOLS: [karpenter.parse_pool],
    karpenter.CLAIMS: [karpenter.KarpenterClaim.parse],
}
STORED = {"uid": "1", "resourceVersion": "1", "generation": 1, "creationTimestamp": "2027-01-05T10:00:00Z"}


@pytest.mark.parametrize("resource", PARSERS, ids=lambda resource: f"{resource.plural}.{resource.group}")
def test_a_parser_gives_a_value_or_a_cause(resource):
    defaults = STORED | ({"namespace": "shop"} if resource.namespaced else {})
    objects = [raw | {"metadata": defaults | raw["metadata"]} for raw in samples.select(resource)]
    caches = [ObjectCache(resource, parse) for parse in PARSERS[resource]]
    for cache in caches:
        assert not isinstance(cache.try_parse(objects[0]), ParseFailure)
    for rng in generate(resource.plural, 8):
        damaged, edits = mutate_value(rng, rng.choice(objects))
        for cache in caches:
            outcome = cache.try_parse(damaged)
            if isinstance(outcome, ParseFailure):
                assert outcome.cause and outcome.bug is None, edits


# By the name of each call that takes a parser, the position of that argument.
PARSER_POSITIONS = {"informer": 1, "Informer": 2, "Source": 1}
# The calls that only pass a parser on, with the parser if no other call names it.
INDIRECT_PARSERS = {
    ("servicescale.runtime.factory", "parse"): None,
    ("servicescale.console.caches", "source.parse"): None,
    ("servicescale.workloads.informers", "_get_parser(resource)"): ScalableWorkload.parse,
}


def find_parser_arguments(tree):
    for call in ast.walk(tree):
        if isinstance(call, ast.Call):
            position = PARSER_POSITIONS.get(ast.unparse(call.func).rpartition(".")[2])
            if position is not None:
                yield from call.args[position : position + 1]
                yield from (keyword.value for keyword in call.keywords if keyword.arg == "parse")


def resolve_parser(module_name, argument):
    """Return the function that an argument names, without any arguments that are bound to it."""
    if isinstance(argument, ast.Call) and ast.unparse(argument.func) == "partial":
        argument = argument.args[0]
    text = ast.unparse(argument)
    if (module_name, text) in INDIRECT_PARSERS:
        return INDIRECT_PARSERS[module_name, text]
    names = vars(importlib.import_module(module_name))
    first, *attributes = text.split(".")
    if first == "self":
        (found,) = [value for value in names.values() if isinstance(value, type) and attributes[0] in vars(value)]
    else:
        found = names[first]
    return reduce(getattr, attributes, found)


@pytest.mark.slow
def test_the_parser_of_every_informer_is_fuzzed():
    root = Path(servicescale.__file__).parent
    used = set()
    for path in root.rglob("*.py"):
        source = path.read_text()
        # The manifest reader has an unrelated class named Source.
        if path.parent.name != "manifests" and any(f"{name}(" in source for name in PARSER_POSITIONS):
            module_name = ".".join(path.relative_to(root.parent).with_suffix("").parts)
            used |= {resolve_parser(module_name, argument) for argument in find_parser_arguments(ast.parse(source))}
    fuzzed = {getattr(parse, "func", parse) for parsers in PARSERS.values() for parse in parsers}
    assert used - {None} == fuzzed
