{{- $readable := list }}
{{- $editable := list }}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
{{- $spec := ($.Files.Get $path | fromYaml).spec }}
{{- $resources := list $spec.names.plural }}
{{- if (first $spec.versions).subresources.scale }}
{{- $resources = append $resources (printf "%s/scale" $spec.names.plural) }}
{{- end }}
{{- $readable = concat $readable $resources }}
{{- /* A cluster-scoped kind acts on every team's services, so `edit` is not enough for it. */}}
{{- /* Nor is it for a FederatedService, which runs pods in clusters where its author may have no rights. */}}
{{- if and (eq $spec.scope "Namespaced") (ne $spec.names.kind "FederatedService") }}
{{- $editable = concat $editable $resources }}
{{- end }}
{{- end }}
{{- $view := dict "resources" $readable "verbs" (list "get" "list" "watch") }}
{{- $edit := dict "resources" $editable "verbs" (list "create" "update" "patch" "delete" "deletecollection") }}
{{- $admin := dict "resources" (list "intents") "verbs" (list "write") }}
{{- /* Kubernetes itself passes `view` on to `edit`, and `edit` on to `admin`. */}}
{{- range $role, $rule := dict "view" $view "edit" $edit "admin" $admin }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: servicescale-{{ $role }}
  labels:
    {{- include "servicescale.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [servicescale.io]
    {{- toYaml $rule | nindent 4 }}
{{- end }}
