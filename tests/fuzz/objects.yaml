# One object of each kind that is parsed and is not in examples/, with as many of the fields that we read as possible.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Pod
    metadata:
      name: db-0
      namespace: shop
      labels: &labels {app: db, controller-revision-hash: "1"}
      annotations: {karpenter.sh/do-not-disrupt: "true", controller.kubernetes.io/pod-deletion-cost: "5"}
      ownerReferences: &owners [{apiVersion: apps/v1, kind: StatefulSet, name: db, uid: "1", controller: true}]
    spec:
      <<: &podSpec
        containers:
          - name: db
            resources: &resources {requests: {cpu: 500m, memory: 1Gi}, limits: {cpu: "1", memory: 1Gi}}
            ports: [{containerPort: 80, hostPort: 80}]
            resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]
        initContainers: [{name: proxy, restartPolicy: Always, resources: *resources}]
        tolerations: [{key: gpu, operator: Equal, value: "yes", effect: NoSchedule}]
        affinity:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution: &nodeTerms
              nodeSelectorTerms: [{matchExpressions: [{key: rank, operator: Gt, values: ["1"]}]}]
          podAntiAffinity:
            preferredDuringSchedulingIgnoredDuringExecution:
              - weight: 5
                podAffinityTerm:
                  topologyKey: kubernetes.io/hostname
                  labelSelector: &selector {matchLabels: {app: db}, matchExpressions: [{key: app, operator: Exists}]}
        topologySpreadConstraints: [{topologyKey: topology.kubernetes.io/zone, maxSkew: 1, labelSelector: *selector}]
      nodeName: one
      priority: 0
      terminationGracePeriodSeconds: 30
      volumes: [{name: data, persistentVolumeClaim: {claimName: data-db-0}}, {name: tmp, emptyDir: {}}]
    status:
      phase: Running
      qosClass: Burstable
      startTime: &time "2027-01-05T10:00:00Z"
      conditions: &ready [{type: Ready, status: "True", reason: Ready, message: "", lastTransitionTime: *time}]
      containerStatuses:
        - name: db
          restartCount: 1
          resources: *resources
          state: {running: {startedAt: *time}}
          lastState: {terminated: {reason: OOMKilled, startedAt: *time, finishedAt: *time}}
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: db, namespace: shop, annotations: {servicescale.io/written-replicas: "1"}}
    spec:
      replicas: 1
      ordinals: {start: 0}
      selector: *selector
      updateStrategy: {rollingUpdate: {partition: 1}}
      template: {metadata: {labels: *labels}, spec: *podSpec}
      volumeClaimTemplates:
        - metadata: {name: data}
          spec: &claim {storageClassName: gold, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
    status: &counts {observedGeneration: 1, replicas: 1, readyReplicas: 1, availableReplicas: 1, updatedReplicas: 1}
  - apiVersion: servicescale.io/v1alpha1
    kind: ServiceScale
    metadata:
      name: db
      namespace: shop
      managedFields:
        - {manager: kustomize-controller, operation: Apply, fieldsV1: {"f:spec": {"f:tier": {}}}}
        - {manager: kubectl-patch, operation: Update, fieldsV1: {"f:spec": {"f:intents": {"f:oncall": {}}}}}
    spec:
      targetRef: &target {apiVersion: apps/v1, kind: StatefulSet, name: db}
      tier: 0
      intents: {oncall: {maxReplicas: 9, priority: 1000, expiresAt: *time}}
    status: {replicas: 1, conditions: *ready}
  - apiVersion: apps/v1
    kind: ReplicaSet
    metadata:
      name: web-1
      namespace: shop
      annotations: {deployment.kubernetes.io/desired-replicas: "1", deployment.kubernetes.io/revision: "1"}
      ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: "2", controller: true}]
    spec: {replicas: 1, selector: {matchLabels: {app: web}}, template: {spec: {containers: [{name: web}]}}}
    status: *counts
  - apiVersion: v1
    kind: Node
    metadata: {name: one, labels: {rank: "2", topology.kubernetes.io/zone: a, kubernetes.io/hostname: one}}
    spec: {providerID: "sandbox://one", taints: [{key: gpu, value: "yes", effect: NoSchedule}]}
    status: {allocatable: &size {cpu: "8", memory: 32Gi, pods: "110"}, capacity: *size, conditions: *ready}
  - apiVersion: storage.k8s.io/v1
    kind: CSINode
    metadata: {name: one}
    spec: {drivers: [{name: disk, allocatable: {count: 8}}]}
  - {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {team: shop}}}
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: {name: data-db-0, namespace: shop}
    spec: {<<: *claim, volumeName: disk}
  - apiVersion: v1
    kind: PersistentVolume
    metadata: {name: disk}
    spec: {csi: {driver: disk}, nodeAffinity: {required: *nodeTerms}}
  - apiVersion: storage.k8s.io/v1
    kind: StorageClass
    metadata: {name: gold, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
    provisioner: disk
    volumeBindingMode: WaitForFirstConsumer
  - apiVersion: v1
    kind: ResourceQuota
    metadata: {name: quota, namespace: shop}
    spec:
      hard: {pods: "9", limits.cpu: "20"}
      scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: NotIn, values: [low]}]}
    status: {used: {pods: "1"}}
  - apiVersion: v1
    kind: LimitRange
    metadata: {name: defaults, namespace: shop}
    spec: {limits: [{type: Container, default: {cpu: "1"}, min: {cpu: 10m}, maxLimitRequestRatio: {cpu: "4"}}]}
  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: db, namespace: shop, ownerReferences: *owners}
    spec: {minAvailable: 50%, selector: *selector}
    status: {observedGeneration: 1, disruptionsAllowed: 0, currentHealthy: 1, desiredHealthy: 1, expectedPods: 1}
  - apiVersion: autoscaling/v2
    kind: HorizontalPodAutoscaler
    metadata: {name: db, namespace: shop}
    spec:
      scaleTargetRef: *target
      minReplicas: 1
      maxReplicas: 9
      behavior: {scaleUp: {tolerance: 50m}, scaleDown: {stabilizationWindowSeconds: 60}}
      metrics:
        - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}
        - {type: External, external: {metric: {name: queue}, target: {type: AverageValue, averageValue: "30"}}}
    status:
      currentReplicas: 1
      desiredReplicas: 1
      currentMetrics:
        - {type: Resource, resource: {name: cpu, current: {averageUtilization: 40, averageValue: 200m}}}
        - {type: External, external: {metric: {name: queue}, current: {averageValue: "20"}}}
  - apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    metadata: {name: queue, namespace: shop}
    spec: {scaleTargetRef: {apiVersion: servicescale.io/v1alpha1, kind: ServiceScale, name: queue}}
  - apiVersion: servicescale.io/v1alpha1
    kind: MemberCluster
    metadata: {name: west-1, labels: {topology.kubernetes.io/region: west}}
    spec: {kubeconfigSecretRef: {namespace: servicescale, name: west-1}, drain: false}
    status: {conditions: *ready}
  - apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: theirs}
    spec:
      weight: 10
      limits: {cpu: "100"}
      disruption: {consolidateAfter: 1m, budgets: [{nodes: 10%, schedule: "@daily", duration: 1h}]}
      template:
        spec: &nodeSpec
          nodeClassRef: {name: main}
          requirements: [{key: topology.kubernetes.io/zone, operator: In, values: [a]}]
  - apiVersion: karpenter.sh/v1
    kind: NodeClaim
    metadata: {name: theirs-1, labels: {karpenter.sh/nodepool: theirs}}
    spec: {<<: *nodeSpec, resources: {requests: *size}}
    status: &claimStatus {nodeName: one, allocatable: *size, capacity: *size, conditions: *ready}
  - apiVersion: servicescale.io/v1alpha1
    kind: NodeClaim
    metadata: {name: ours-1}
    spec: {<<: *nodeSpec, resources: {requests: *size}}
    status: *claimStatus
  - apiVersion: servicescale.io/v1alpha1
    kind: VerticalScaleCheckpoint
    metadata: {name: db, namespace: shop}
    spec: {vpaObjectName: db, containerName: db}
    status:
      version: v3
      cpuHistogram: {referenceTimestamp: *time, bucketWeights: {"3": 10000}, totalWeight: 2.5}
      firstSampleStart: *time
      lastSampleStart: *time
      lastUpdateTime: *time
      totalSamplesCount: 9
  - apiVersion: servicescale.io/v1alpha1
    kind: FailoverRun
    metadata: {name: east-1}
    spec: {failover: east, number: 1, drill: true, startedAt: *time, startedBy: oncall, namespaces: [shop]}
    status: {verdict: Passed, phase: Standby, failbackPercent: 100, endedAt: *time, conditions: *ready}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: refused, namespace: shop, labels: {servicescale.io/tier: "1"}}
    spec: {replicas: 0, selector: *selector, template: {metadata: {labels: *labels}, spec: {containers: [{name: web}]}}}
    status: {conditions: [{type: ReplicaFailure, status: "True", reason: FailedCreate, message: exceeded quota}]}
  - apiVersion: v1
    kind: Pod
    metadata: {name: pending, namespace: shop, annotations: {sandbox.servicescale.io/start-after: 5s}}
    spec: {containers: [{name: web}], readinessGates: [{conditionType: example.com/ready}]}
    status: {phase: Pending, conditions: [{type: PodScheduled, status: "False", reason: Unschedulable, message: full}]}
  - apiVersion: coordination.k8s.io/v1
    kind: Lease
    metadata: {name: servicescale-scale, namespace: shop, labels: {servicescale.io/controller: scale}}
    spec: {holderIdentity: one, leaseDurationSeconds: 15, renewTime: *time}
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: scaledobjects.keda.sh}
    status: {conditions: [{type: Established, status: "True"}]}
  # It serves as the uninstall lock, and as a machine of the sandbox.
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: both, namespace: shop, labels: {servicescale.io/uninstall-lock: "true"}}
    data:
      machine: >-
        {"token": "1", "nodeClass": "main", "instanceType": "four", "zone": "a", "capacityType": "spot", "image": "1",
        "launched": "2027-01-05T10:00:00Z", "node": {"metadata": {"name": "one"}}}
