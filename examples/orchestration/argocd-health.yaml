# Argo CD's health checks for SparkishApp and ScheduledSparkishApp. Merge `data` into your argocd-cm.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
  labels: {app.kubernetes.io/part-of: argocd}
data:
  resource.customizations.health.sparkish.io_SparkishApp: |
    if obj.status == nil or obj.status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for the operator to observe the spec"}
    end
    local healthByState = {Complete = "Healthy", Failed = "Degraded", Suspended = "Suspended"}
    local health = {status = healthByState[obj.status.state] or "Progressing", message = obj.status.state}
    for _, condition in ipairs(obj.status.conditions or {}) do
      if condition.type == "Finished" then
        health.message = condition.reason .. ": " .. (condition.message or "")
      end
    end
    return health
  resource.customizations.health.sparkish.io_ScheduledSparkishApp: |
    if obj.status ~= nil and obj.status.observedGeneration == obj.metadata.generation then
      for _, condition in ipairs(obj.status.conditions or {}) do
        if condition.type == "Ready" then
          local message = condition.reason .. ": " .. (condition.message or "")
          if obj.spec.suspend then
            return {status = "Suspended", message = message}
          end
          -- A failed run leaves the schedule Healthy, so that it does not fail the sync of its fix.
          return {status = condition.status == "True" and "Healthy" or "Degraded", message = message}
        end
      end
    end
    return {status = "Progressing", message = "Waiting for the operator to observe the spec"}
