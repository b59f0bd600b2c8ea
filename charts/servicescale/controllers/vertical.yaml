observes:
  - {apiGroups: [servicescale.io], resources: [verticalscales/status], verbs: [patch]}
  - apiGroups: [servicescale.io]
    resources: [verticalscales, verticalscalecheckpoints, servicescales]
    verbs: [get, list, watch]
  - {apiGroups: [servicescale.io], resources: [failovers, nodepools, nodeclaims, nodeclasses], verbs: [list, watch]}
  - {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  # What decides how large a pod can be, and where its replacement could run.
  - apiGroups: [""]
    resources: [limitranges, namespaces, nodes, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - {apiGroups: [storage.k8s.io], resources: [csinodes, storageclasses], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  # A custom kind's CRD says where its counts are.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get]}
  {{- range include "servicescale.targetKinds" . | fromYamlArray }}
  - {apiGroups: [{{ quote .apiGroup }}], resources: [{{ quote .resource }}], verbs: [list, watch]}
  {{- end }}
acts:
  - {apiGroups: [servicescale.io], resources: [verticalscalecheckpoints], verbs: [create, patch, delete]}
  - {apiGroups: [servicescale.io], resources: [verticalscalecheckpoints/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [servicescale.io], resources: [servicescales], verbs: [patch]}
  - {apiGroups: [servicescale.io], resources: [intents], resourceNames: [surge], verbs: [write]}
