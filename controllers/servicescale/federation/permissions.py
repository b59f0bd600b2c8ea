"""All that the hub may do in a member. `servicescale cluster join` grants exactly this."""

from servicescale.api.keys import Json
from servicescale.runtime import resources

# What `caches.MemberCaches` follows, to count the room for pods.
_WATCHED = (
    resources.CSI_NODES,
    resources.DAEMON_SETS,
    resources.FAILOVERS,
    resources.LIMIT_RANGES,
    resources.NAMESPACES,
    resources.NODE_CLAIMS,
    resources.NODE_CLASSES,
    resources.NODE_POOLS,
    resources.NODES,
    resources.PERSISTENT_VOLUMES,
    resources.PODS,
    resources.PVCS,
    resources.STORAGE_CLASSES,
)


def build_member_rules() -> list[Json]:
    rules = [_build_rule(resource, ["list", "watch"]) for resource in _WATCHED]
    return [*rules, _build_rule(resources.SERVICE_DEPLOYMENTS, ["get", "list", "watch", "create", "patch", "delete"])]


def _build_rule(resource: resources.Resource, verbs: list[str]) -> Json:
    return {"apiGroups": [resource.group], "resources": [resource.plural], "verbs": verbs}
