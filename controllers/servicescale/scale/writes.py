"""The one request that sets a target's count, its stamp and its baseline."""

from servicescale.api.keys import Json
from servicescale.api.meta import BASELINE_REPLICAS, SCALE_GENERATION, WRITTEN_REPLICAS, GenerationRef
from servicescale.runtime.client import Api
from servicescale.runtime.resources import Resource
from servicescale.scale.decision import TargetWrite
from servicescale.workloads.custom_kinds import build_replicas_patch, get_scale_paths
from servicescale.workloads.workload import ScalableWorkload


async def write_target(
    api: Api, resource: Resource, workload: ScalableWorkload, write: TargetWrite, stamp: GenerationRef
) -> Json:
    """The write fails if the workload's spec or stamp has changed since the decision saw it."""
    annotations = {
        SCALE_GENERATION: str(stamp),
        WRITTEN_REPLICAS: str(write.replicas),
        BASELINE_REPLICAS: str(write.baseline),
    }
    if not workload.has_annotations:
        # A JSON patch cannot add to a map that may be absent.
        metadata = {"uid": workload.uid, "resourceVersion": workload.resource_version, "annotations": annotations}
        body = {"metadata": metadata, **build_replicas_patch(resource, write.replicas)}
        return await api.merge_patch(resource, workload.key, body)

    # The precondition is the generation. The resourceVersion changes whenever a pod starts or stops.
    expected: Json = {"/metadata/uid": workload.uid, "/metadata/generation": workload.generation}
    if workload.scale_stamp:
        expected[_build_pointer(SCALE_GENERATION)] = str(workload.scale_stamp)
    values: Json = {get_scale_paths(resource).replicas_pointer: write.replicas}
    for name, value in annotations.items():
        values[_build_pointer(name)] = value
    tests = [{"op": "test", "path": path, "value": value} for path, value in expected.items()]
    additions = [{"op": "add", "path": path, "value": value} for path, value in values.items()]
    return await api.json_patch(resource, workload.key, tests + additions)


def _build_pointer(annotation: str) -> str:
    """Return an annotation's JSON Pointer, in which `~1` stands for a slash."""
    return "/metadata/annotations/" + annotation.replace("/", "~1")
