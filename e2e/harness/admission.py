"""Admission webhooks that misbehave."""

from servicescale.runtime.resources import Resource

WEBHOOKS = Resource(
    "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", False
)


def build_hanging_webhook(ns, listener, resource, operation, timeout_seconds):
    """`listener` is a socket on loopback that nobody reads, so it accepts connections and never answers."""
    rule = {"apiGroups": [resource.group], "apiVersions": ["*"], "resources": [resource.plural]}
    webhook = {
        "name": "hang.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{listener.getsockname()[1]}/"},
        "rules": [rule | {"operations": [operation]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns.namespace}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": timeout_seconds,
    }
    return {"metadata": {"name": ns.namespace}, "webhooks": [webhook]}
