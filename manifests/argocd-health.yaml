# Health checks for Argo CD:
#   kubectl -n argocd patch configmap argocd-cm --patch-file=argocd-health.yaml
data:
  resource.customizations.health.scheduling.koordinator.sh_Reservation: |
    local status = obj.status or {}
    local cause = {}
    for _, condition in ipairs(status.conditions or {}) do
      if condition.status == "False" and (cause.type == nil or condition.type == "Scheduled") then cause = condition end
    end
    if status.phase == "Available" then return {status = "Healthy", message = "Held on node " .. status.nodeName} end
    if status.phase == "Succeeded" then return {status = "Healthy", message = cause.message or ""} end
    if status.phase == "Failed" then return {status = "Degraded", message = cause.message or ""} end
    return {status = "Progressing", message = cause.message or "Waiting for Berth"}
  resource.customizations.health.scheduling.koordinator.sh_PodMigrationJob: &run-to-an-end |
    local status = obj.status or {}
    local endings = {Succeeded = "Healthy", Failed = "Degraded", Aborted = "Degraded"}
    local meanwhile = (obj.spec or {}).paused and "Suspended" or "Progressing"
    return {status = endings[status.phase or ""] or meanwhile, message = status.message or "Waiting for Berth"}
  resource.customizations.health.berth.dev_NodeDrain: *run-to-an-end
  resource.customizations.health.berth.dev_Headroom: |
    local status = obj.status or {}
    local faults = {Invalid = true, LimitTooLow = true, NothingLimited = true, FailedCreateReservation = true,
      QuotaExceeded = true, PodRefused = true, ReservationsIgnored = true}
    if status.observedGeneration == obj.metadata.generation then
      for _, condition in ipairs(status.conditions or {}) do
        if condition.type == "Ready" then
          local otherwise = faults[condition.reason or ""] and "Degraded" or "Progressing"
          return {status = condition.status == "True" and "Healthy" or otherwise, message = condition.message or ""}
        end
      end
    end
    return {status = "Progressing", message = "Waiting for Berth"}
  resource.customizations.health.berth.dev_MovePolicy: &ready |
    local status = obj.status or {}
    if status.observedGeneration == obj.metadata.generation then
      for _, condition in ipairs(status.conditions or {}) do
        if condition.type == "Ready" then
          return {status = condition.status == "True" and "Healthy" or "Degraded", message = status.message or ""}
        end
      end
    end
    return {status = "Progressing", message = "Waiting for Berth"}
  resource.customizations.health.berth.dev_Consolidation: *ready
