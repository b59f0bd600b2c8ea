image:
  # Build it from the Dockerfile, and push it where your nodes can pull it.
  repository: servicescale
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Resolve and report, but write only status. The accounts get no permission to write anything else.
observe: false

# Each group is a Deployment with an account of its own. controllers/<name>.yaml has its arguments and permissions.
# A group may also set any key of `defaults`.
controllers:
  scale:
    enabled: true
  deployment:
    enabled: true
  failover:
    enabled: true
  # ScaleSchedules: floors and caps that follow the clock.
  schedule:
    enabled: false
  # Adopts the workloads that `adoption` selects, and follows their tier label.
  adoption:
    enabled: false
  # The node autoscaler. Run it on nodes that it does not manage.
  nodes:
    enabled: false
  # VerticalScales: advice, and the updates of running pods. `podSizing` serves its webhook.
  vertical:
    enabled: false
  # FederatedServices and MemberClusters. Turn it on in the hub alone.
  federation:
    enabled: false

# For every group, and for the webhook.
defaults:
  replicas: 2
  logLevel: info
  extraArgs: []
  # Such as OTEL_EXPORTER_OTLP_ENDPOINT.
  env: []
  # No CPU limit: a controller that is throttled in a failover can lose its Lease.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  podLabels: {}
  podAnnotations: {}
  serviceAccountAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Kinds to scale besides Deployment, StatefulSet, CloneSet and Rollout: [{apiGroup: example.com, resource: widgets}]
extraTargetKinds: []

# The Deployments whose wedged rollouts are repaired: governed, all or "off".
healReplicaSets: governed

# The Prometheus that Failovers' gates are asked of, such as http://prometheus-operated.monitoring:9090.
prometheusURL: ""

# Let a failover choose which of a service's pods are shed. Its account may then set pods' deletion cost, and no more.
shedSteering:
  enabled: false

# Let the group `nodes` serve NodeClasses with `spec.sandbox`, for which it makes up Nodes and writes ConfigMaps.
sandboxProvider: false

# Let it serve those with `spec.clusterAPI`. For `spec.ec2`, give its account an IAM role instead.
clusterAPI:
  enabled: false
  # If the management cluster is another: a Secret in this namespace, with a kubeconfig for it under the key `value`.
  kubeconfigSecret: ""
  # The kinds of machine template that it may read.
  templateResources: [awsmachinetemplates, azuremachinetemplates, gcpmachinetemplates, vspheremachinetemplates]

adoption:
  # The workloads' label that holds the tier, as 1, t1 or tier-1.
  tierLabel: servicescale.io/tier
  # The workloads to adopt, as for `kubectl -l`. By default those that have `tierLabel`.
  selector: ""
  # The namespaces to look in, in the same form. By default all.
  namespaceSelector: ""

federation:
  # The exec plugins that members' kubeconfigs may name, as they spell the command. The image must have them.
  execPlugins: []

crds:
  # An upgrade upgrades them, and an uninstall keeps them.
  install: true

priorityClass:
  # With false, `name` is a class of your own.
  create: true
  name: servicescale
  # The highest that Kubernetes allows outside its own classes.
  value: 1000000000

# Refuse `helm uninstall` while any ServiceScale exists. `helm uninstall --no-hooks` overrides it.
uninstallLock:
  enabled: true

# Changing intent X needs the verb `write` on the resource `intents` named X.
intentPermissions:
  enabled: false
  # Who may write the intent `autoscaler` in every namespace, which is what /scale does. Add KEDA's operator here.
  autoscalers:
    - {kind: ServiceAccount, name: horizontal-pod-autoscaler, namespace: kube-system}
    # The HPA controller, where the controller manager runs without --use-service-account-credentials.
    - {kind: User, name: "system:kube-controller-manager"}

# Keep the count of a governed workload when anyone else writes its `replicas`.
replicaGuard:
  enabled: false
  namespaceSelector: {}

# Give new pods the requests that their VerticalScale advises.
podSizing:
  # By default, whenever controllers.vertical is enabled and observe is not.
  enabled: null
  namespaceSelector: {}

# The admission server, which runs when a webhook is enabled. It may also set any key of `defaults`.
webhook:
  # Reach the server at this https address, and not through its Service.
  url: ""
  certManager:
    # With false, Helm makes a certificate that lasts ten years, and keeps it across upgrades.
    enabled: false
    # By default a self-signed Issuer.
    issuerRef: {}

monitoring:
  # These two need the Prometheus Operator's CRDs.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
