"""Manifests for the federation's tests."""

from servicescale.api.member_cluster import REGION_LABEL


def build_template(version="1", cpu="1", **pod_spec):
    container = {"name": "app", "image": f"app:{version}", "resources": {"requests": {"cpu": cpu}}}
    return {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container], **pod_spec}}


def build_service(replicas=12, name="web", template=None, stages=(), bake="0s", **placement):
    """Each of `stages` is the name of one member."""
    service = {"selector": {"matchLabels": {"app": "web"}}, "template": template or build_template()}
    rollout = {"stages": [{"clusterSelector": {"matchLabels": {"name": stage}}} for stage in stages], "bake": bake}
    return {
        "metadata": {"namespace": "shop", "name": name},
        "spec": {"replicas": replicas, "service": service, "placement": placement, "rollout": rollout},
    }


def build_member_cluster(name, region="east", drain=False):
    return {
        "metadata": {"name": name, "labels": {"name": name, REGION_LABEL: region}},
        "spec": {"kubeconfigSecretRef": {"namespace": "servicescale", "name": name}, "drain": drain},
    }
