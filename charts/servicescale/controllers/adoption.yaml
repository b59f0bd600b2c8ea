args:
  - {{ printf "--adopt-tier-label=%s" .Values.adoption.tierLabel | quote }}
  - {{ printf "--adopt-selector=%s" .Values.adoption.selector | quote }}
  - {{ printf "--adopt-namespace-selector=%s" .Values.adoption.namespaceSelector | quote }}
observes:
  - {apiGroups: [servicescale.io], resources: [servicescales], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get, list, watch]}
  - {apiGroups: [apps.kruise.io], resources: [clonesets], verbs: [get, list, watch]}
  - {apiGroups: [argoproj.io], resources: [rollouts], verbs: [get, list, watch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
  # What decides whether a workload is skipped.
  - {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [list]}
  - {apiGroups: [keda.sh], resources: [triggerauthentications, clustertriggerauthentications], verbs: [get]}
  - {apiGroups: [flagger.app], resources: [canaries], verbs: [list]}
acts:
  - {apiGroups: [servicescale.io], resources: [servicescales], verbs: [create, patch]}
  # Setting a tier needs the verb on all intents.
  - {apiGroups: [servicescale.io], resources: [intents], verbs: [write]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [patch]}
  - {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [patch]}
