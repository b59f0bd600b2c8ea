"""Converting every manifest of a kind that has a converter."""

from collections import Counter
from collections.abc import Callable, Sequence

from servicescale.api.errors import InputError
from servicescale.api.keys import Json
from servicescale.manifests.reader import Manifest, read_manifests
from servicescale.manifests.text import describe_input
from servicescale.operations.importing.autoscaler_settings import add_autoscaler_settings, is_autoscaler_deployment
from servicescale.operations.importing.aws_labels import warn_of_unoffered_names
from servicescale.operations.importing.capacitybuffer import CAPACITY_BUFFER, add_spare_capacity
from servicescale.operations.importing.conversion import Conversion
from servicescale.operations.importing.ec2nodeclass import convert_ec2_node_class
from servicescale.operations.importing.nodeoverlay import NODE_OVERLAY, add_price_overrides
from servicescale.operations.importing.nodepool import convert_node_pool
from servicescale.operations.importing.verticalpodautoscaler import convert_vertical_pod_autoscaler
from servicescale.operations.reporting import Reporter

# By API group and kind.
CONVERTERS: dict[tuple[str, str], Callable[[Manifest], Conversion]] = {
    ("karpenter.sh", "NodePool"): convert_node_pool,
    ("karpenter.k8s.aws", "EC2NodeClass"): convert_ec2_node_class,
    ("autoscaling.k8s.io", "VerticalPodAutoscaler"): convert_vertical_pod_autoscaler,
}


def convert_files(files: Sequence[str], reporter: Reporter) -> list[Json]:
    """Warnings are reported only if every conversion succeeds, so that an error stands alone."""
    converted = []
    overlays = []
    buffers = []
    autoscalers = []
    warnings = []
    skipped: Counter[str] = Counter()
    manifests = read_manifests(files)
    has_pools = any((manifest.group, manifest.kind) == ("karpenter.sh", "NodePool") for manifest in manifests)
    for manifest in manifests:
        warnings += warn_of_unoffered_names(manifest)
        if (manifest.group, manifest.kind) == NODE_OVERLAY:
            overlays.append(manifest)
            continue
        if (manifest.group, manifest.kind) == CAPACITY_BUFFER:
            buffers.append(manifest)
            continue
        if has_pools and is_autoscaler_deployment(manifest):
            autoscalers.append(manifest)
            continue
        convert = CONVERTERS.get((manifest.group, manifest.kind))
        if convert is None:
            skipped[f"{manifest.kind}.{manifest.group}".removesuffix(".")] += 1
            continue
        with manifest.fields():
            conversion = convert(manifest)
        converted.append(conversion.build_manifest())
        warnings += conversion.warnings
    if overlays:
        warnings += add_price_overrides(overlays, converted)
    pools = [manifest for manifest in converted if manifest["kind"] == "NodePool"]
    for deployment in autoscalers:
        add_autoscaler_settings(deployment, pools)
    for buffer in buffers:
        warnings += add_spare_capacity(buffer, manifests, pools)
    skipped_counts = ", ".join(f"{count} {kind}" for kind, count in sorted(skipped.items()))
    if not converted:
        known_kinds = ", ".join(f"{kind}.{group}" for group, kind in CONVERTERS)
        names = ", ".join(map(describe_input, files))
        raise InputError(f"{names}: holds {skipped_counts or 'no Kubernetes object'}; import converts {known_kinds}")
    for warning in warnings:
        reporter.warn(warning)
    if skipped:
        reporter.info(f"Skipped: {skipped_counts}.")
    return converted
