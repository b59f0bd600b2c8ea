---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeclaims.servicescale.io
spec:
  group: servicescale.io
  scope: Cluster
  names:
    kind: NodeClaim
    listKind: NodeClaimList
    plural: nodeclaims
    singular: nodeclaim
    shortNames:
    - snc
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Type
      type: string
      jsonPath: .metadata.labels.node\.kubernetes\.io/instance-type
    - name: Capacity
      type: string
      jsonPath: .metadata.labels.karpenter\.sh/capacity-type
    - name: Zone
      type: string
      jsonPath: .metadata.labels.topology\.kubernetes\.io/zone
    - name: Price
      type: number
      jsonPath: .status.pricePerHour
    - name: Node
      type: string
      jsonPath: .status.nodeName
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: NodePool
      type: string
      jsonPath: .metadata.labels.karpenter\.sh/nodepool
      priority: 1
    - name: ID
      type: string
      jsonPath: .status.providerID
      priority: 1
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
      priority: 1
    schema:
      openAPIV3Schema:
        description: One machine. It is stored before the launch, and deleting it removes the node.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
            description: servicescale.io/v1alpha1
          kind:
            type: string
            description: NodeClaim
          metadata:
            type: object
          spec:
            description: The pool's template at the time, and what was planned for this node.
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
                    rule: self.operator != 'In' || !has(self.minValues) || !has(self.values) || size(self.values) >= self.minValues
                  - message: kubernetes.io/hostname is reserved, and so is every karpenter.sh label but capacity-type
                    rule: self.key != 'kubernetes.io/hostname' && (!self.key.startsWith('karpenter.sh/') || self.key == 'karpenter.sh/capacity-type')
                  - message: a capacity type is on-demand, spot or reserved
                    rule: self.key != 'karpenter.sh/capacity-type' || self.operator != 'In' || !has(self.values) || self.values.all(value,
                      value in ['on-demand', 'spot', 'reserved'])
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
              resources:
                description: The size of the node.
                type: object
                properties:
                  requests:
                    description: What its pods and DaemonSets take.
                    type: object
                    additionalProperties:
                      minimum: 0
                      pattern: ^\+?([0-9]{1,18}(\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                      x-kubernetes-int-or-string: true
                  allocatable:
                    description: The room of the planned instance type, which stands for the node's until the launch.
                    type: object
                    additionalProperties:
                      minimum: 0
                      pattern: ^\+?([0-9]{1,18}(\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                      x-kubernetes-int-or-string: true
                  capacity:
                    description: The most that any choice has, which counts toward the pool's limits until the launch.
                    type: object
                    additionalProperties:
                      minimum: 0
                      pattern: ^\+?([0-9]{1,18}(\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                      x-kubernetes-int-or-string: true
              choices:
                description: What may be launched. If absent, anything that meets the requirements and holds the requests.
                type: array
                items:
                  description: Instance types that suit the node's pods, in one zone and of one capacity type.
                  type: object
                  properties:
                    zone:
                      description: The zone.
                      type: string
                    capacityType:
                      description: on-demand, spot or reserved.
                      type: string
                    instanceTypes:
                      description: Their names.
                      type: array
                      items:
                        type: string
                  required:
                  - zone
                  - capacityType
                  - instanceTypes
              pods:
                description: How many pods of each workload it was launched for. The part after `#` tells apart pods that
                  differ.
                type: object
                additionalProperties:
                  type: integer
              purpose:
                description: Why it was launched. Only Batch claims count against a batch pool's one node at a time.
                type: string
                default: Pods
                enum:
                - Pods
                - Batch
                - Replacement
                - Failover
                - Static
                - Spare
            required:
            - nodeClassRef
            x-kubernetes-validations:
            - message: spec is immutable
              rule: self == oldSelf
          status:
            description: 'The machine, and how far it has come: Launched, Registered, Initialized.'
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
              providerID:
                description: The instance, as its Node's spec.providerID names it.
                type: string
              nodeName:
                description: The Node, once it has registered.
                type: string
              imageID:
                description: The image that it runs.
                type: string
              capacity:
                description: Its resources.
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
              allocatable:
                description: Its resources that pods can use.
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
              pricePerHour:
                description: Its price at launch.
                type: number
              details:
                description: What the provider needs to tell later whether it has drifted.
                type: object
                additionalProperties:
                  type: string
              lastPodEventTime:
                description: When a pod last came or went.
                type: string
                format: date-time
            default:
              observedGeneration: 0
