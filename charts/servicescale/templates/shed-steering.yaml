{{- if and .Values.shedSteering.enabled .Values.controllers.failover.enabled (not .Values.observe) }}
{{- /* RBAC cannot limit `patch` on pods to one field. */}}
{{ include "servicescale.policy" (dict "root" . "name" "servicescale-shed-steering") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  matchConditions:
    - name: is-the-failover-controller
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:servicescale-failover'
  variables:
    - name: cost
      expression: "'controller.kubernetes.io/pod-deletion-cost'"
    # The value that marks a pod to be shed. Any other is its owner's.
    - name: mark
      expression: "'-1000503'"
    - name: old
      expression: oldObject.metadata.?annotations.orValue({})
    - name: new
      expression: object.metadata.?annotations.orValue({})
  validations:
    - expression: >-
        object.spec == oldObject.spec &&
        {{- range list "labels" "ownerReferences" "finalizers" "generateName" }}
        dyn(object).metadata.?{{ . }} == dyn(oldObject).metadata.?{{ . }} &&
        {{- end }}
        [variables.old, variables.new].all(annotations, annotations.all(key,
          key == variables.cost || variables.old[?key] == variables.new[?key]))
      reason: Forbidden
      message: servicescale may change nothing of a pod but its annotation controller.kubernetes.io/pod-deletion-cost
    - expression: >-
        [variables.old, variables.new].all(annotations,
          annotations[?variables.cost].orValue(variables.mark) == variables.mark)
      reason: Forbidden
      message: servicescale may only add or remove its own pod-deletion-cost, -1000503
{{- end }}
