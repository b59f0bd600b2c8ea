args:
  {{- with .Values.prometheusURL }}
  - {{ printf "--prometheus-url=%s" . | quote }}
  {{- end }}
  {{- if .Values.shedSteering.enabled }}
  - --shed-steering
  {{- end }}
observes:
  - {apiGroups: [servicescale.io], resources: [failovers, servicescales], verbs: [get, list, watch]}
  - {apiGroups: [servicescale.io], resources: [failovers/status], verbs: [patch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
  # What the planner reads.
  - {apiGroups: [""], resources: [pods, nodes, resourcequotas, limitranges, persistentvolumes, persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  - {apiGroups: [servicescale.io], resources: [verticalscales], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes, storageclasses], verbs: [list, watch]}
  - {apiGroups: [servicescale.io], resources: [nodepools, nodeclaims, nodeclasses], verbs: [list, watch]}
  - {apiGroups: [karpenter.sh], resources: [nodepools, nodeclaims], verbs: [list, watch]}
  # Only its events say why a StatefulSet cannot create a pod.
  - {apiGroups: [""], resources: [events], verbs: [list]}
  # A custom kind's CRD says where its counts are.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get]}
  {{- range include "servicescale.targetKinds" . | fromYamlArray }}
  - {apiGroups: [{{ quote .apiGroup }}], resources: [{{ quote .resource }}], verbs: [get]}
  {{- end }}
acts:
  - {apiGroups: [servicescale.io], resources: [failoverruns], verbs: [get, list, create, delete]}
  - {apiGroups: [servicescale.io], resources: [failoverruns/status], verbs: [patch]}
  - {apiGroups: [servicescale.io], resources: [failovers, servicescales], verbs: [patch]}
  - {apiGroups: [servicescale.io], resources: [intents], resourceNames: [failover], verbs: [write]}
  {{- if .Values.shedSteering.enabled }}
  # The policy servicescale-shed-steering limits this to one annotation.
  - {apiGroups: [""], resources: [pods], verbs: [get, patch]}
  {{- end }}
