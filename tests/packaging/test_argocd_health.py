"""Argo CD's health checks keep up with the kinds and the reason codes."""

import re
from pathlib import Path

import yaml

from servicescale.api.crds import build_crds
from servicescale.api.deployment import HELD_AT_ZERO
from servicescale.api.failover import HELD
from servicescale.api.scale_reasons import ScaleReason

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "argocd" / "health-checks.yaml"
# Only the controllers make these, so no Application holds one.
GENERATED_KINDS = ("NodeClaim", "VerticalScaleCheckpoint")
PAUSED_REASONS = {ScaleReason.SUSPENDED, ScaleReason.OBSERVING, HELD_AT_ZERO, HELD}


def test_each_kind_that_git_can_hold_has_a_check_of_fields_that_it_has():
    checks = yaml.safe_load(EXAMPLE.read_text())["data"]
    for crd in build_crds():
        spec = crd["spec"]
        if spec["names"]["kind"] in GENERATED_KINDS:
            continue
        script = checks.pop(f"resource.customizations.health.{spec['group']}_{spec['names']['kind']}")
        status = spec["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]
        assert set(re.findall(r"\bstatus\.(\w+)", script)) <= {*status["properties"], "workflowStatus"}
        assert set(re.findall(r"(\w+) = true", script)) == PAUSED_REASONS
    assert checks == {}
