{{/*
Everything that one process needs: its account, roles, Deployment and disruption budget.
It takes `root`, `name`, `values` (its own overrides of `defaults`), `args`, `rules`, `ownRules` and `definition`.
*/}}
{{- define "servicescale.process" -}}
{{- $root := .root }}
{{- $name := printf "servicescale-%s" .name }}
{{- $values := mergeOverwrite (deepCopy $root.Values.defaults) .values }}
{{- if .definition.avoidsNodePools }}
{{- $_ := set $values "affinity" (include "servicescale.avoidNodePools" $values | fromYaml) }}
{{- end }}
{{- $selector := include "servicescale.selector" .name | fromYaml }}
{{- $labels := merge (include "servicescale.labels" $root | fromYaml) $selector }}
{{- $metadata := dict "name" $name "namespace" $root.Release.Namespace "labels" $labels }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- toYaml $metadata | nindent 2 }}
  {{- with $values.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- range $kind, $rules := dict "ClusterRole" .rules "Role" .ownRules }}
{{- if $rules }}
{{- $scoped := ternary $metadata (omit $metadata "namespace") (eq $kind "Role") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $scoped | nindent 2 }}
rules: {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $scoped | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $root.Release.Namespace }}}
{{- end }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ quote $root.Release.Namespace }}
  labels:
    {{- toYaml $labels | nindent 4 }}
    # No ServiceScale, and so no failover, can scale this.
    servicescale.io/protected: "true"
spec:
  replicas: {{ $values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (deepCopy $labels) $values.podLabels | toYaml | nindent 8 }}
      {{- /* /tmp holds nothing of value, so it must not keep a node from being removed. */}}
      {{- $annotations := dict "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes" "tmp" }}
      annotations: {{- mergeOverwrite $annotations $values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      priorityClassName: {{ quote $root.Values.priorityClass.name }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- toYaml $selector | nindent 14 }}
        {{- end }}
      {{- range $key, $value := merge (pick $values "nodeSelector" "tolerations" "affinity") (dict "imagePullSecrets" $root.Values.image.pullSecrets) }}
      {{- with $value }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: {{ .name }}
          image: {{ printf "%s:%s" $root.Values.image.repository ($root.Values.image.tag | default $root.Chart.AppVersion) | quote }}
          imagePullPolicy: {{ $root.Values.image.pullPolicy }}
          {{- $shared := list "--listen=:8080" "--log-format=json" (printf "--log-level=%s" $values.logLevel) }}
          args: {{- concat .args $shared (.definition.args | default list) $values.extraArgs | toYaml | nindent 12 }}
          {{- $env := $values.env }}
          {{- $named := list }}
          {{- range $env }}{{ $named = append $named .name }}{{ end }}
          {{- if not (has "OTEL_SERVICE_NAME" $named) }}
          {{- $env = append $env (dict "name" "OTEL_SERVICE_NAME" "value" $name) }}
          {{- end }}
          env: {{- toYaml $env | nindent 12 }}
          ports: {{- append (.definition.ports | default list) (dict "name" "metrics" "containerPort" 8080) | toYaml | nindent 12 }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- with .definition.lifecycle }}
          lifecycle: {{- toYaml . | nindent 12 }}
          {{- end }}
          resources: {{- toYaml $values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: {{- append (.definition.volumeMounts | default list) (dict "name" "tmp" "mountPath" "/tmp") | toYaml | nindent 12 }}
      volumes: {{- append (.definition.volumes | default list) (dict "name" "tmp" "emptyDir" dict) | toYaml | nindent 8 }}
{{- if gt (int $values.replicas) 0 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
{{- end }}
{{- end }}

{{/*
A process's affinity, with each required node selector term narrowed to the nodes of no NodePool.
A term or a nodeSelector that names the label is left alone: that is how to run on one of Karpenter's own pools.
*/}}
{{- define "servicescale.avoidNodePools" -}}
{{- $label := "karpenter.sh/nodepool" }}
{{- $affinity := deepCopy (.affinity | default dict) }}
{{- if not (hasKey (.nodeSelector | default dict) $label) }}
{{- $terms := list }}
{{- range dig "nodeAffinity" "requiredDuringSchedulingIgnoredDuringExecution" "nodeSelectorTerms" list $affinity | default (list dict) }}
{{- $expressions := .matchExpressions | default list }}
{{- $keys := list }}
{{- range $expressions }}{{ $keys = append $keys .key }}{{ end }}
{{- if not (has $label $keys) }}
{{- $expressions = append $expressions (dict "key" $label "operator" "DoesNotExist") }}
{{- end }}
{{- $terms = append $terms (set (deepCopy .) "matchExpressions" $expressions) }}
{{- end }}
{{- $nodeAffinity := $affinity.nodeAffinity | default dict }}
{{- $_ := set $nodeAffinity "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) }}
{{- $_ := set $affinity "nodeAffinity" $nodeAffinity }}
{{- end }}
{{- toYaml $affinity }}
{{- end }}
