# On a node of its own, it could remove the node that it needs in order to launch another.
avoidsNodePools: true
observes:
  - {apiGroups: [servicescale.io], resources: [nodepools, nodeclaims, nodeclasses], verbs: [get, list, watch]}
  - {apiGroups: [servicescale.io], resources: [nodepools/status, nodeclasses/status], verbs: [patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods, namespaces, limitranges, persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  - {apiGroups: [servicescale.io], resources: [verticalscales], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes, storageclasses], verbs: [list, watch]}
  - {apiGroups: [servicescale.io], resources: [failovers], verbs: [list, watch]}
  # To tell what may be disrupted, and to say why not.
  - {apiGroups: [servicescale.io], resources: [failovers, servicescales], verbs: [get, list, watch]}
  - {apiGroups: [servicescale.io], resources: [nodeclaims/status], verbs: [patch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list, watch]}
  # To warn of another autoscaler.
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [list]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [get]}
  {{- $ownMachines := and .Values.clusterAPI.enabled (not .Values.clusterAPI.kubeconfigSecret) }}
  {{- if $ownMachines }}
  - {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [get]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments, machines], verbs: [list]}
  # Each infrastructure provider has its own kind of machine template, whose status may give the machines' size.
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: {{ toJson .Values.clusterAPI.templateResources }}, verbs: [get]}
  {{- end }}
acts:
  - {apiGroups: [servicescale.io], resources: [nodeclaims], verbs: [create, patch, delete]}
  - {apiGroups: [servicescale.io], resources: [nodeclasses], verbs: [patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [patch, delete]}
  # To nominate a pod's node, and to remove the pods of a machine that is gone.
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  # To drain a node, and to surge a service first.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [servicescale.io], resources: [servicescales], verbs: [patch]}
  - {apiGroups: [servicescale.io], resources: [intents], resourceNames: [surge], verbs: [write]}
  {{- if .Values.sandboxProvider }}
  - {apiGroups: [""], resources: [nodes], verbs: [create]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
  {{- end }}
  {{- if $ownMachines }}
  - {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments], verbs: [patch]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [patch, delete]}
  {{- end }}
{{- if and .Values.clusterAPI.enabled .Values.clusterAPI.kubeconfigSecret }}
args: [--cluster-api-kubeconfig=/etc/cluster-api/value]
volumeMounts: [{name: cluster-api, mountPath: /etc/cluster-api, readOnly: true}]
volumes: [{name: cluster-api, secret: {secretName: {{ quote .Values.clusterAPI.kubeconfigSecret }}}}]
{{- end }}
