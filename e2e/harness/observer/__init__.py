"""Checks what the controllers claim against what the API server held when they claimed it.

It trusts no stamp, no cache and no controller's clock. `observing` records a namespace, `history` puts the versions in
one order, and `outcomes` and `raises` each go through that once. `resolution` has the rules of the intents.
"""

import json
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from e2e.harness import manifests
from e2e.harness.observer.history import History, get_version
from e2e.harness.observer.outcomes import check_outcomes
from e2e.harness.observer.raises import check_raises
from e2e.harness.waiting import eventually
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import DEPLOYMENTS, FAILOVERS, PODS, SERVICE_DEPLOYMENTS, SERVICE_SCALES

_RESOURCES = (DEPLOYMENTS, SERVICE_SCALES, SERVICE_DEPLOYMENTS, PODS, FAILOVERS)


@contextmanager
def observing(ns, gaps=None, file=None):
    """Record the namespace. On leaving, fail for any false claim. Yields the list of the claims that were checked.

    The recordings are saved in `file`, since a seed repeats a run's steps and not their timing.
    """
    checked = []
    recordings = {}
    with ExitStack() as stack:
        for resource in _RESOURCES:
            recordings[resource.kind] = stack.enter_context(ns.recording(resource, gaps=gaps))
        if file:
            stack.callback(lambda: file.write_text(json.dumps({"gaps": gaps, "recordings": recordings})))
        yield checked
        for resource in _RESOURCES:
            _wait_recorded(recordings[resource.kind], ns.all(resource))
    recordings["Failover"] = [raw for raw in recordings["Failover"] if raw["metadata"]["name"].startswith(ns.namespace)]
    history = History(recordings, gaps or ())
    checked += check_outcomes(history, partial(_is_refused, ns))
    checked += check_raises(history)


def _wait_recorded(versions, present):
    eventually(lambda: set(map(get_version, present)) <= set(map(get_version, list(versions))))


def _is_refused(ns, service):
    """Ask the API server whether a Deployment may have this ServiceDeployment's template."""
    manifest = manifests.deployment("dry-run", 0, **{key: service["spec"][key] for key in ("selector", "template")})
    manifest["metadata"]["namespace"] = ns.namespace
    try:
        ns.cluster.run(replace(ns.cluster.api, dry_run=True).create(DEPLOYMENTS, manifest))
    except ApiError as error:
        if error.status in (400, 422):
            return True
        raise
    return False
