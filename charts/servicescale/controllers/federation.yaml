args:
  - --federation-namespace={{ .Release.Namespace }}
  {{- range .Values.federation.execPlugins }}
  - {{ printf "--federation-exec-plugin=%s" . | quote }}
  {{- end }}
observes:
  - {apiGroups: [servicescale.io], resources: [memberclusters, federatedservices], verbs: [get, list, watch]}
  - {apiGroups: [servicescale.io], resources: [memberclusters/status, federatedservices/status], verbs: [patch]}
acts:
  # For the finalizer. The hub writes ServiceDeployments only with each member's own kubeconfig.
  - {apiGroups: [servicescale.io], resources: [federatedservices], verbs: [patch]}
inOwnNamespace:
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
