---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodepools.servicescale.io
spec:
  group: servicescale.io
  scope: Cluster
  names:
    kind: NodePool
    listKind: NodePoolList
    plural: nodepools
    singular: nodepool
    shortNames:
    - snp
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: NodeClass
      type: string
      jsonPath: .spec.template.spec.nodeClassRef.name
    - name: Nodes
      type: integer
      jsonPath: .status.nodes
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Usage
      type: string
      jsonPath: .status.usage
    - name: Cost
      type: number
      jsonPath: .status.costPerHour
    - name: Scale-Up
      type: string
      jsonPath: .status.scaleUp
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Weight
      type: integer
      jsonPath: .spec.weight
      priority: 1
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
      priority: 1
    schema:
      openAPIV3Schema:
        description: A set of nodes that are launched as pods need them.
        type: object
        required:
        - spec
        x-kubernetes-validations:
        - message: the name becomes a label, so it may have at most 63 characters
          rule: size(self.metadata.name) <= 63
        properties:
          apiVersion:
            type: string
            description: servicescale.io/v1alpha1
          kind:
            type: string
            description: NodePool
          metadata:
            type: object
          spec:
            description: What may be launched, how much of it, and when it may be removed.
            type: object
            properties:
              template:
                description: The nodes that this pool launches.
                type: object
                properties:
                  metadata:
                    description: Metadata for each NodeClaim and its Node.
                    type: object
                    properties:
                      labels:
                        description: Labels, which pods can select.
                        type: object
                        additionalProperties:
                          type: string
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                        maxProperties: 100
                        x-kubernetes-validations:
                        - message: kubernetes.io/hostname is reserved, and so is every karpenter.sh label but capacity-type
                          rule: self.all(key, key != 'kubernetes.io/hostname' && (!key.startsWith('karpenter.sh/') || key.endsWith('/capacity-type')))
                        - message: each key must be a valid label key
                          rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                      annotations:
                        description: Annotations.
                        type: object
                        additionalProperties:
                          type: string
                  spec:
                    description: What the nodes are like.
                    type: object
                    properties:
                      nodeClassRef:
                        description: The NodeClass that says where and how nodes are launched.
                        type: object
                        properties:
                          group:
                            description: Always servicescale.io.
                            type: string
                            default: servicescale.io
                            enum:
                            - servicescale.io
                          kind:
                            description: Always NodeClass.
                            type: string
                            default: NodeClass
                            enum:
                            - NodeClass
                          name:
                            description: Its name.
                            type: string
                            maxLength: 253
                            minLength: 1
                        required:
                        - name
                      requirements:
                        description: Conditions that every node must meet.
                        type: array
                        items:
                          description: One condition on a node's labels.
                          type: object
                          properties:
                            key:
                              description: The label's key.
                              type: string
                              maxLength: 316
                              pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                            operator:
                              description: How the label is compared with the values.
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              - Gt
                              - Lt
                              - Gte
                              - Lte
                            values:
                              description: The values for In and NotIn, or one integer for Gt, Lt, Gte and Lte.
                              type: array
                              items:
                                type: string
                                maxLength: 63
                                pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                              maxItems: 1000
                            minValues:
                              description: Each launch must be able to choose between this many values of the key.
                              type: integer
                              maximum: 50
                              minimum: 1
                          required:
                          - key
                          - operator
                          x-kubernetes-validations:
                          - message: the operator In needs values
                            rule: self.operator != 'In' || (has(self.values) && size(self.values) > 0)
                          - message: the operators Gt, Lt, Gte and Lte take exactly one whole number
                            rule: '!(self.operator in [''Gt'', ''Lt'', ''Gte'', ''Lte'']) || (has(self.values) && size(self.values)
                              == 1 && self.values[0].matches(''^[0-9]{1,18}$''))'
                          - message: the operator In needs at least minValues values
                            rule: self.operator != 'In' || !has(self.minValues) || !has(self.values) || size(self.values)
                              >= self.minValues
                          - message: kubernetes.io/hostname is reserved, and so is every karpenter.sh label but capacity-type
                            rule: self.key != 'kubernetes.io/hostname' && (!self.key.startsWith('karpenter.sh/') || self.key
                              == 'karpenter.sh/capacity-type')
                          - message: a capacity type is on-demand, spot or reserved
                            rule: self.key != 'karpenter.sh/capacity-type' || self.operator != 'In' || !has(self.values) ||
                              self.values.all(value, value in ['on-demand', 'spot', 'reserved'])
                        maxItems: 100
                      taints:
                        description: Taints that pods must tolerate to get a node.
                        type: array
                        items:
                          description: A taint.
                          type: object
                          properties:
                            key:
                              description: The taint's key.
                              type: string
                              maxLength: 316
                              pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                            value:
                              description: The taint's value.
                              type: string
                              maxLength: 63
                              pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                            effect:
                              description: What it does to pods that do not tolerate it.
                              type: string
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                          required:
                          - key
                          - effect
                        maxItems: 50
                      startupTaints:
                        description: Taints that something else removes once the node is set up. Pods need not tolerate them.
                        type: array
                        items:
                          description: A taint.
                          type: object
                          properties:
                            key:
                              description: The taint's key.
                              type: string
                              maxLength: 316
                              pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                            value:
                              description: The taint's value.
                              type: string
                              maxLength: 63
                              pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                            effect:
                              description: What it does to pods that do not tolerate it.
                              type: string
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                          required:
                          - key
                          - effect
                        maxItems: 50
                      expireAfter:
                        description: How long a node may live, such as 720h, or Never.
                        type: string
                        default: 720h
                        minLength: 2
                        pattern: ^(([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,9}s)?|Never)$
                      terminationGracePeriod:
                        description: How long a drain may take before its pods are deleted. Unlimited if absent.
                        type: string
                        minLength: 2
                        pattern: ^([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,9}s)?$
                    required:
                    - nodeClassRef
                required:
                - spec
              disruption:
                description: When nodes may be removed or replaced.
                type: object
                properties:
                  consolidationPolicy:
                    description: Which nodes may be consolidated.
                    type: string
                    default: WhenEmptyOrUnderutilized
                    enum:
                    - WhenEmptyOrUnderutilized
                    - WhenEmpty
                    - Balanced
                  consolidateAfter:
                    description: How long after a pod last came or went a node may be consolidated, or Never.
                    type: string
                    default: 0s
                    minLength: 2
                    pattern: ^(([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,9}s)?|Never)$
                  budgets:
                    description: The strictest of those that apply is the limit.
                    type: array
                    default:
                    - nodes: 10%
                    items:
                      description: A limit on how many nodes may be disrupted at once.
                      type: object
                      properties:
                        nodes:
                          description: A count, or a percentage of the pool's nodes, rounded up.
                          type: string
                          pattern: ^((100|[0-9]{1,2})%|[0-9]{1,9})$
                        reasons:
                          description: The kinds of disruption that it limits. All, if absent.
                          type: array
                          items:
                            type: string
                            enum:
                            - Underutilized
                            - Empty
                            - Drifted
                          maxItems: 50
                        schedule:
                          description: When it starts to apply, as five cron fields or a name such as @daily, in UTC. Always,
                            if absent.
                          type: string
                          maxLength: 256
                          pattern: ^(@(annually|yearly|monthly|weekly|daily|midnight|hourly)|[-0-9*?,/]+( +[-0-9A-Za-z*?,/]+){4})$
                        duration:
                          description: How long it applies each time, in hours and minutes.
                          type: string
                          pattern: ^([0-9]{1,5}(h|m)|[0-9]{1,5}h[0-9]{1,5}m)(0s)?$
                      x-kubernetes-validations:
                      - message: schedule and duration must be set together
                        rule: has(self.schedule) == has(self.duration)
                    maxItems: 50
                  minSavingPercent:
                    description: A consolidation must save this share of the price of the nodes that it removes, and more
                      if many pods move.
                    type: integer
                    default: 10
                    maximum: 100
                    minimum: 0
                  scaleDownDelayAfterAdd:
                    description: How long after the pool gained a node for pending pods its new, well-used nodes are left
                      alone.
                    type: string
                    default: 1m
                    minLength: 2
                    pattern: ^([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,9}s)?$
                  utilizationThresholdPercent:
                    description: If set, a node is consolidated only while its CPU and memory requests are both under this
                      share.
                    type: integer
                    maximum: 100
                    minimum: 1
                  drainTimeout:
                    description: How long a voluntary drain may go without evicting a pod before the node is kept after all.
                    type: string
                    default: 10m
                    minLength: 2
                    pattern: ^([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,9}s)?$
                  skipNodesWithLocalStorage:
                    description: Whether a pod with a hostPath volume, or an emptyDir on disk, keeps its node. Karpenter moves
                      such pods.
                    type: boolean
                    default: true
                  skipNodesWithSystemPods:
                    description: Whether a pod in kube-system that has no PDB keeps its node. Karpenter moves such pods.
                    type: boolean
                    default: true
                default: {}
              limits:
                description: The most that the pool's nodes may add up to, by resource. `nodes` limits their number.
                type: object
                additionalProperties:
                  minimum: 0
                  pattern: ^\+?([0-9]{1,18}(\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                  x-kubernetes-int-or-string: true
                maxProperties: 100
              weight:
                description: Pools with a higher weight are tried first.
                type: integer
                maximum: 100
                minimum: 1
              replicas:
                description: 'Makes the pool static: it keeps this many nodes, whatever pods are pending.'
                type: integer
                maximum: 5000
                minimum: 0
              batch:
                description: Lets run-to-completion pods share nodes, at the price of some waiting. Each field works alone.
                type: object
                properties:
                  minActiveNodes:
                    description: Up to this many nodes are launched with no delay, and new pods prefer this many. It keeps
                      no idle node.
                    type: integer
                    maximum: 100000
                    minimum: 1
                  provisioningDelay:
                    description: How long a run-to-completion pod that selects this pool waits for a slot before a node is
                      launched.
                    type: string
                    maxLength: 32
                    pattern: ^([0-9]{1,5}(\.[0-9]+)?(ms|s|m|h))+$
                    x-kubernetes-validations:
                    - message: must be a positive duration, such as 30s
                      rule: duration(self) > duration('0s')
                  stabilizationWindow:
                    description: How long after the pool last gained a node the nodes beyond minActiveNodes start to drain.
                    type: string
                    default: 10m
                    minLength: 2
                    pattern: ^([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,9}s)?$
              expendablePodsPriorityCutoff:
                description: Pods with a lower priority use the room that there is, but get no new node and keep none.
                type: integer
                maximum: 2147483647
                minimum: -2147483648
              repair:
                description: Replaces the nodes that stay unhealthy, whatever protects their pods. Off if absent.
                type: object
                properties:
                  policies:
                    description: If absent, Ready and the conditions of the EKS node monitoring agent count.
                    type: array
                    items:
                      description: A node condition that makes a node unhealthy.
                      type: object
                      properties:
                        conditionType:
                          description: The condition's type, such as Ready.
                          type: string
                          maxLength: 316
                          minLength: 1
                        conditionStatus:
                          description: The status that is unhealthy.
                          type: string
                          enum:
                          - 'True'
                          - 'False'
                          - Unknown
                        tolerationDuration:
                          description: How long the node may stay so before it is replaced.
                          type: string
                          minLength: 2
                          pattern: ^([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,9}s)?$
                      required:
                      - conditionType
                      - conditionStatus
                    maxItems: 50
                    minItems: 1
                  maxParallel:
                    description: 'How many nodes may be under repair at once: a count, or a percentage of the pool''s nodes,
                      rounded up.'
                    type: string
                    default: 10%
                    pattern: ^((100|[0-9]{1,2})%|[0-9]{1,9})$
                  maxUnhealthy:
                    description: With more unhealthy nodes than this, none is repaired, since the cause is unlikely to be
                      the nodes.
                    type: string
                    default: 20%
                    pattern: ^((100|[0-9]{1,2})%|[0-9]{1,9})$
              spareCapacity:
                description: Room that the pool keeps free, by launching nodes ahead of need.
                type: array
                items:
                  description: Room that is kept free for pods of one size. No such pod is created.
                  type: object
                  properties:
                    replicas:
                      description: How many pods must fit.
                      type: integer
                      maximum: 10000
                      minimum: 0
                    requests:
                      description: What each pod requests.
                      type: object
                      additionalProperties:
                        minimum: 0
                        pattern: ^\+?([0-9]{1,18}(\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                        x-kubernetes-int-or-string: true
                      maxProperties: 20
                      minProperties: 1
                  required:
                  - replicas
                  - requests
                maxItems: 20
            required:
            - template
            x-kubernetes-validations:
            - message: replicas cannot be added to a pool or removed from it
              rule: has(self.replicas) == has(oldSelf.replicas)
            - message: a static pool has no weight and no batch
              rule: '!has(self.replicas) || !(has(self.weight) || has(self.batch))'
            - message: a static pool has no spareCapacity
              rule: '!has(self.replicas) || !has(self.spareCapacity)'
            - message: the only limit of a static pool is nodes
              rule: '!has(self.replicas) || !has(self.limits) || self.limits.all(key, key == ''nodes'')'
          status:
            description: What the pool has, and whether it can grow.
            type: object
            properties:
              observedGeneration:
                description: The generation of the spec that this status is about.
                type: integer
              conditions:
                description: Ready, Reconciling and Stalled, and any others that apply.
                type: array
                items:
                  description: One aspect of the object's state.
                  type: object
                  properties:
                    type:
                      description: Ready, Reconciling, Stalled, or one that is particular to the kind.
                      type: string
                    status:
                      description: Whether it holds.
                      type: string
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                    reason:
                      description: The cause, for programs.
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    observedGeneration:
                      description: The generation that this is about.
                      type: integer
                    lastTransitionTime:
                      description: When `status` last changed.
                      type: string
                      format: date-time
                  required:
                  - type
                  - status
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              resources:
                description: What its nodes add up to, those in flight included.
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
              usage:
                description: Each limit and how much of it is taken, such as `cpu 48/100`.
                type: string
              nodes:
                description: Its nodes, those in flight included.
                type: integer
              readyNodes:
                description: Nodes that are initialized and ready.
                type: integer
              launchingNodes:
                description: Nodes that are not initialized yet.
                type: integer
              terminatingNodes:
                description: Nodes that are being removed.
                type: integer
              costPerHour:
                description: The sum of its nodes' prices.
                type: number
              scaleUp:
                description: InProgress, Backoff, AtLimit or NoActivity.
                type: string
              lastScaleUpTime:
                description: When it last gained a node.
                type: string
                format: date-time
              backoff:
                description: What it avoids launching at present, and until when.
                type: array
                items:
                  description: Offerings that are avoided for a while. A field that is absent matches all.
                  type: object
                  properties:
                    instanceType:
                      description: The instance type.
                      type: string
                    zone:
                      description: The zone.
                      type: string
                    capacityType:
                      description: on-demand, spot or reserved.
                      type: string
                    nodePool:
                      description: The pool that it applies to.
                      type: string
                    reason:
                      description: The cause, for programs.
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    since:
                      description: When it began.
                      type: string
                      format: date-time
                    until:
                      description: When it ends. Some stay listed after that, so that a repeat is known for one.
                      type: string
                      format: date-time
                    soft:
                      description: Whether they are still launched for pods that have no other choice.
                      type: boolean
                  required:
                  - reason
                  - since
                  - until
            default:
              observedGeneration: 0
