{{- if .Values.intentPermissions.enabled }}
{{- $intents := "authorizer.group('servicescale.io').resource('intents').namespace(request.namespace)" }}
{{- /* CEL's cost limits allow two authorization checks in one expression, and 28 in one request. */}}
{{- $mostNames := 16 }}
{{- /* One permission covers every intent with such a prefix. Without the group, `schedule-*` may be anyone's name. */}}
{{- $families := list "failover" "surge" }}
{{- if dig "schedule" "enabled" false .Values.controllers }}
{{- $families = append $families "schedule" }}
{{- end }}
{{ include "servicescale.policy" (dict "root" . "name" "servicescale-intents") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [servicescale.io], apiVersions: ["*"], resources: [servicescales], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: may-not-write-every-intent
      expression: "!{{ $intents }}.check('write').allowed()"
  variables:
    - name: before
      expression: "oldObject == null ? dyn({'metadata': {}, 'spec': {}}) : dyn(oldObject)"
    - name: old
      expression: variables.before.spec.?intents.orValue({})
    - name: new
      expression: dyn(object).spec.?intents.orValue({})
    - name: changed
      expression: >-
        variables.new.filter(key, !(key in variables.old) || variables.old[key] != variables.new[key]) +
        variables.old.filter(key, !(key in variables.new))
    # What RBAC is asked about.
    - name: names
      expression: >-
        variables.changed.filter(key, !{{ toJson $families }}.exists(family, key.startsWith(family + '-'))) +
        {{ toJson $families }}.filter(family, variables.changed.exists(key, key.startsWith(family + '-')))
    # The name at each place in the alphabet. A map's own order changes from one evaluation to the next.
    - name: ranked
      expression: >-
        {{ until $mostNames | toJson }}.map(rank,
          variables.names.filter(name, size(variables.names.filter(other, other < name)) == rank))
    - name: oldAnnotations
      expression: variables.before.metadata.?annotations.orValue({})
    - name: newAnnotations
      expression: dyn(object).metadata.?annotations.orValue({})
    - name: oldOwners
      expression: variables.before.metadata.?ownerReferences.orValue([])
    - name: newOwners
      expression: dyn(object).metadata.?ownerReferences.orValue([])
    - name: oldFinalizers
      expression: variables.before.metadata.?finalizers.orValue([])
    - name: newFinalizers
      expression: dyn(object).metadata.?finalizers.orValue([])
    - name: mayDelete
      expression: authorizer.requestResource.check('delete').allowed()
  validations:
    {{- range $field, $blank := dict "tier" "-1" "failoverMaxReplicas" "-1" "dependsOn" "[]" "peakReplicas" "-1" "suspend" "false" }}
    - expression: dyn(object).spec.?{{ $field }}.orValue({{ $blank }}) == variables.before.spec.?{{ $field }}.orValue({{ $blank }})
      reason: Forbidden
      message: changing spec.{{ $field }} needs the verb write on all intents
    {{- end }}
    # A Failover selects by label.
    - expression: dyn(object).metadata.?labels.orValue({}) == variables.before.metadata.?labels.orValue({})
      reason: Forbidden
      message: changing labels needs the verb write on all intents
    # The garbage collector deletes an object whose owner does not exist, and a finalizer holds up a deletion. The
    # collector itself may delete, and only ever drops an owner or a finalizer, or clears blockOwnerDeletion.
    - expression: >-
        variables.newOwners == variables.oldOwners ||
        (variables.newOwners.all(owner, variables.oldOwners.exists(old, old.uid == owner.uid)) && variables.mayDelete)
      reason: Forbidden
      message: changing ownerReferences needs the verb write on all intents
    - expression: >-
        variables.newFinalizers == variables.oldFinalizers ||
        (variables.newFinalizers.all(finalizer, finalizer in variables.oldFinalizers) && variables.mayDelete)
      reason: Forbidden
      message: changing finalizers needs the verb write on all intents
    # The trace is written along with an intent.
    - expression: >-
        [variables.oldAnnotations, variables.newAnnotations].all(annotations, annotations.all(key,
          !key.startsWith('servicescale.io/') || key == 'servicescale.io/trace' ||
          variables.oldAnnotations[?key] == variables.newAnnotations[?key]))
      reason: Forbidden
      message: changing a servicescale.io/ annotation needs the verb write on all intents
    - expression: size(variables.names) <= {{ $mostNames }}
      reason: Forbidden
      message: changing more than {{ $mostNames }} intents at once needs the verb write on all intents
    {{- range until $mostNames }}
    - expression: >-
        variables.ranked[{{ . }}].all(name, {{ $intents }}.name(name).check('write').allowed())
      reason: Forbidden
      messageExpression: >-
        'this change needs the verb write on the resource intents.servicescale.io named ' + variables.ranked[{{ . }}][0]
    {{- end }}
---
# A write to /scale is reviewed as a Scale, which has no intents in it.
{{ include "servicescale.policy" (dict "root" . "name" "servicescale-intents-scale") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [servicescale.io], apiVersions: ["*"], resources: [servicescales/scale], operations: [UPDATE]}
  validations:
    - expression: {{ $intents }}.name('autoscaler').check('write').allowed()
      reason: Forbidden
      message: /scale needs the verb write on the resource intents.servicescale.io named autoscaler
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: servicescale-autoscaler
  labels: {{- include "servicescale.labels" . | nindent 4 }}
rules:
  - {apiGroups: [servicescale.io], resources: [intents], resourceNames: [autoscaler], verbs: [write]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: servicescale-autoscaler
  labels: {{- include "servicescale.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: servicescale-autoscaler}
subjects: {{- toYaml .Values.intentPermissions.autoscalers | nindent 2 }}
{{- end }}
