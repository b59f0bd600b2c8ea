observes:
  - {apiGroups: [servicescale.io], resources: [scaleschedules, servicescales], verbs: [get, list, watch]}
  - {apiGroups: [servicescale.io], resources: [scaleschedules/status], verbs: [patch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
acts:
  - {apiGroups: [servicescale.io], resources: [servicescales], verbs: [patch]}
  - {apiGroups: [servicescale.io], resources: [intents], resourceNames: [schedule], verbs: [write]}
