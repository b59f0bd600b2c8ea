---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: memberclusters.servicescale.io
spec:
  group: servicescale.io
  scope: Cluster
  names:
    kind: MemberCluster
    listKind: MemberClusterList
    plural: memberclusters
    singular: membercluster
    shortNames:
    - smc
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Region
      type: string
      jsonPath: .metadata.labels.topology\.kubernetes\.io/region
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Drain
      type: boolean
      jsonPath: .spec.drain
    - name: Nodes
      type: integer
      jsonPath: .status.nodes
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: A cluster that FederatedServices are placed in. Its region is its label topology.kubernetes.io/region.
        type: object
        required:
        - spec
        x-kubernetes-validations:
        - message: metadata.name must be at most 63 characters
          rule: size(self.metadata.name) <= 63
        properties:
          apiVersion:
            type: string
            description: servicescale.io/v1alpha1
          kind:
            type: string
            description: MemberCluster
          metadata:
            type: object
          spec:
            description: How to reach the cluster, and whether it takes pods.
            type: object
            properties:
              kubeconfigSecretRef:
                description: The kubeconfig, whose current context is used. It may name no file, no proxy and no auth provider,
                  and only an exec plugin that `run --federation-exec-plugin` allows.
                type: object
                properties:
                  namespace:
                    description: It must be the namespace of `run --federation-namespace`. No other is read.
                    type: string
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  name:
                    description: The Secret's name.
                    type: string
                    maxLength: 253
                    pattern: ^[a-z0-9][-a-z0-9.]*$
                  key:
                    description: The key in its data.
                    type: string
                    default: value
                    maxLength: 253
                    pattern: ^[-._a-zA-Z0-9]+$
                required:
                - namespace
                - name
              drain:
                description: True moves every share to the other members, new pods first. False moves the shares back.
                type: boolean
                default: false
            required:
            - kubeconfigSecretRef
          status:
            description: Whether the hub can reach the cluster, and what room it has.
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
              readySince:
                description: Since when the hub has been able to read the cluster without a break.
                type: string
                format: date-time
              unreachableSince:
                description: Since when the hub has not been able to read it, whatever the cause.
                type: string
                format: date-time
              nodes:
                description: How many of its nodes are ready. It is absent until the hub has first read the cluster.
                type: integer
              zones:
                description: Its capacity by zone, as `servicescale capacity` gives it. While it is unreachable, as last seen.
                type: array
                items:
                  description: The ready nodes of one zone.
                  type: object
                  properties:
                    zone:
                      description: The zone. It is absent for the nodes that have no zone label.
                      type: string
                    nodes:
                      description: How many nodes are ready.
                      type: integer
                    lostNodes:
                      description: How many are not. Those count in no other field.
                      type: integer
                    allocatable:
                      description: What the nodes offer.
                      type: object
                      properties:
                        cores:
                          description: CPU, in cores.
                          type: number
                        memoryBytes:
                          description: Memory, in bytes.
                          type: integer
                      required:
                      - cores
                      - memoryBytes
                    requested:
                      description: What their pods request.
                      type: object
                      properties:
                        cores:
                          description: CPU, in cores.
                          type: number
                        memoryBytes:
                          description: Memory, in bytes.
                          type: integer
                      required:
                      - cores
                      - memoryBytes
                    free:
                      description: What is left, on the nodes that take new pods.
                      type: object
                      properties:
                        cores:
                          description: CPU, in cores.
                          type: number
                        memoryBytes:
                          description: Memory, in bytes.
                          type: integer
                      required:
                      - cores
                      - memoryBytes
                  required:
                  - nodes
                  - lostNodes
                  - allocatable
                  - requested
                  - free
              failoverReserve:
                description: The free CPU and memory that are kept for its Failovers, and so are not counted as room for a
                  share.
                type: object
                additionalProperties:
                  type: string
            default:
              observedGeneration: 0
