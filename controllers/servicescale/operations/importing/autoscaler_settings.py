"""The settings that Karpenter and Cluster Autoscaler take from their own Deployments, and we from each NodePool."""

from collections.abc import Sequence
from itertools import pairwise

from servicescale.api.keys import Json
from servicescale.api.nodepool import MAX_PRIORITY, MIN_PRIORITY
from servicescale.manifests.fields import Fields
from servicescale.manifests.reader import Manifest

_CUTOFF_FLAG = "--expendable-pods-priority-cutoff"
# The default of that flag.
_DEFAULT_CUTOFF = "-10"
_SKIP_FIELDS = {
    "--skip-nodes-with-local-storage": "skipNodesWithLocalStorage",
    "--skip-nodes-with-system-pods": "skipNodesWithSystemPods",
}
# What Go's strconv.ParseBool reads as false, in lower case.
_FALSE_WORDS = ("false", "f", "0")


def is_autoscaler_deployment(manifest: Manifest) -> bool:
    if (manifest.group, manifest.kind) != ("apps", "Deployment"):
        return False
    with manifest.fields() as fields:
        return any(
            _is_karpenter(container) or _is_cluster_autoscaler(container) for container in _list_containers(fields)
        )


def add_autoscaler_settings(deployment: Manifest, pools: Sequence[Json]) -> None:
    """Give every converted NodePool the settings of one autoscaler's Deployment."""
    with deployment.fields() as fields:
        for container in _list_containers(fields):
            for pool in pools:
                if _is_cluster_autoscaler(container):
                    _apply_flags(container, pool["spec"])
                elif _is_karpenter(container) and _has_node_repair(container):
                    pool["spec"].setdefault("repair", {})


def _list_containers(deployment: Fields) -> list[Fields]:
    return list(deployment["spec"]["template"]["spec"].items("containers"))


def _is_karpenter(container: Fields) -> bool:
    return "karpenter" in container.string("image")


def _is_cluster_autoscaler(container: Fields) -> bool:
    return "cluster-autoscaler" in container.string("image")


def _read_flags(container: Fields) -> dict[str, str]:
    """Read `--name=value` and `--name value`. A flag with no value is true."""
    words = [*container.strings("command"), *container.strings("args")]
    flags = {}
    for word, following in pairwise([*words, "--"]):
        name, has_value, value = word.partition("=")
        if not has_value:
            value = "true" if following.startswith("--") else following
        flags[name] = value
    return flags


def _has_node_repair(container: Fields) -> bool:
    variables = {variable.string("name"): variable for variable in container.items("env")}
    gates = variables["FEATURE_GATES"].string("value") if "FEATURE_GATES" in variables else ""
    gates = _read_flags(container).get("--feature-gates", gates)
    return "noderepair=true" in gates.lower().replace(" ", "").split(",")


def _apply_flags(container: Fields, spec: Json) -> None:
    flags = _read_flags(container)
    text = flags.get(_CUTOFF_FLAG, _DEFAULT_CUTOFF)
    try:
        cutoff = int(text)
    except ValueError:
        cutoff = None
    if cutoff is None or not MIN_PRIORITY <= cutoff <= MAX_PRIORITY:
        key = "args" if "args" in container else "command"
        raise container.error(key, f"{_CUTOFF_FLAG} must be a priority, not {text!r:.40}")
    spec["expendablePodsPriorityCutoff"] = cutoff
    for flag, field in _SKIP_FIELDS.items():
        spec["disruption"][field] = flags.get(flag, "true").lower() not in _FALSE_WORDS
