# Apply this in a federation's hub. The members that have the label stage=canary get each change first.
apiVersion: servicescale.io/v1alpha1
kind: FederatedService
metadata:
  name: checkout
spec:
  replicas: 12
  placement: {minClusters: 2, minZones: 3}
  rollout:
    stages:
      - clusterSelector:
          matchLabels: {stage: canary}
    bake: 10s
  service:
    tier: 1
    selector:
      matchLabels: {app: checkout}
    template:
      metadata:
        labels: {app: checkout}
      spec:
        containers:
          - name: app
            image: nginx:1.27
            resources:
              requests: {cpu: 500m, memory: 256Mi}
