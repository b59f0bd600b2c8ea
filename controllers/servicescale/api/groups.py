"""Which API groups are Kubernetes' own."""


def is_builtin_group(group: str) -> bool:
    return "." not in group or group.endswith(".k8s.io")
