"""`onFailure: Rollback`: which template belongs on the workload.

A rollback is stored in the status first, and the workload follows the status. It lasts while the spec has the template
that failed, so a change of count does not try that template again.
"""

from dataclasses import replace

from servicescale.api.conditions import Readiness, WorkflowStatus
from servicescale.api.deployment import DeploymentStatus, Rollback, ServiceDeployment
from servicescale.api.keys import Json
from servicescale.deployment.reasons import DeploymentReason
from servicescale.workloads.workload import compute_digest


def find_rollback(service: ServiceDeployment) -> Rollback | None:
    """Return the rollback that is in force."""
    rollback = service.status.rollback
    if rollback is None or service.spec.on_failure != "Rollback":
        return None
    return rollback if rollback.failed_template == compute_digest(service.spec.template) else None


def choose_template(service: ServiceDeployment) -> Json:
    previous = service.status.last_successful_template
    return previous if previous and find_rollback(service) else service.spec.template


def should_roll_back(service: ServiceDeployment, status: DeploymentStatus) -> bool:
    """Whether a new status calls for a rollback. Pods of a proven template that fail have nothing to go back to."""
    if service.spec.on_failure != "Rollback" or status.rollback or status.workflow_status is not WorkflowStatus.FAILURE:
        return False
    return status.last_successful_template not in (None, service.spec.template)


def start_rollback(service: ServiceDeployment, status: DeploymentStatus, failure: Readiness) -> DeploymentStatus:
    rollback = Rollback(failed_template=compute_digest(service.spec.template), cause=failure.message)
    # Without its hash the workload counts as outdated, and is written again.
    return replace(status, rollback=rollback, workload_hash=None)


def explain_rollback(rollback: Rollback, *, is_written: bool) -> Readiness:
    if is_written:
        message = f"the workload is back on the last template that succeeded; the new one failed: {rollback.cause}"
        return Readiness.stalled(DeploymentReason.ROLLED_BACK, message)
    message = f"the workload is going back to the last template that succeeded; the new one failed: {rollback.cause}"
    return Readiness.stalled(DeploymentReason.ROLLING_BACK, message)
