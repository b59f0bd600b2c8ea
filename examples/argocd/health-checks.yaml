# Argo CD's health checks for our kinds. Merge `data` into the ConfigMap argocd-cm; do not apply this in its place.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.servicescale.io_ServiceScale: &check |
    local status = obj.status or {}
    if status.observedGeneration == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for the controller to see this generation"}
    end

    local conditions = {Ready = {}, Stalled = {}}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local ready = conditions.Ready
    -- Someone has asked for each of these, so none is a fault.
    local is_paused = {Suspended = true, Observing = true, HeldAtZero = true, Held = true}

    local health = "Progressing"
    if ready.status == "True" then
      health = "Healthy"
    elseif is_paused[ready.reason] then
      health = "Suspended"
    elseif conditions.Stalled.status == "True" or status.workflowStatus == "Failure" then
      health = "Degraded"
    end
    return {status = health, message = ready.message}
  resource.customizations.health.servicescale.io_ServiceDeployment: *check
  resource.customizations.health.servicescale.io_Failover: *check
  resource.customizations.health.servicescale.io_FailoverRun: *check
  resource.customizations.health.servicescale.io_MemberCluster: *check
  resource.customizations.health.servicescale.io_FederatedService: *check
  resource.customizations.health.servicescale.io_ScaleSchedule: *check
  resource.customizations.health.servicescale.io_VerticalScale: *check
  resource.customizations.health.servicescale.io_NodePool: *check
  resource.customizations.health.servicescale.io_NodeClass: *check
