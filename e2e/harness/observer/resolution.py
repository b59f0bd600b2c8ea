"""The rules of resolution once more, written apart from the product's."""

_DEFAULT_PRIORITIES = {"adopted": 0, "deployment": 100, "autoscaler": 200}


def resolve(intents):
    by_priority = {}
    for name, intent in intents.items():
        default = _DEFAULT_PRIORITIES.get(name, 300 if name.startswith("surge-") else 500)
        by_priority.setdefault(intent.get("priority", default), []).append(intent)

    count = None
    for _, peers in sorted(by_priority.items()):
        count = max(_list_values(peers, "replicas"), default=count)
        if count is not None:
            count = min([count, *_list_values(peers, "maxReplicas")])
        if floors := _list_values(peers, "minReplicas"):
            count = max(count or 0, *floors)
    return count


def _list_values(intents, field):
    return [intent[field] for intent in intents if field in intent]
