---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: federatedservices.servicescale.io
spec:
  group: servicescale.io
  scope: Namespaced
  names:
    kind: FederatedService
    listKind: FederatedServiceList
    plural: federatedservices
    singular: federatedservice
    shortNames:
    - fsvc
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
        labelSelectorPath: .status.selector
    additionalPrinterColumns:
    - name: Replicas
      type: integer
      jsonPath: .spec.replicas
    - name: Ready
      type: integer
      jsonPath: .status.readyReplicas
    - name: Stage
      type: integer
      jsonPath: .status.rollout.stage
    - name: Status
      type: string
      jsonPath: .status.workflowStatus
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
        description: Divides a service's replicas over MemberClusters, and rolls changes out to them stage by stage.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
            description: servicescale.io/v1alpha1
          kind:
            type: string
            description: FederatedService
          metadata:
            type: object
          spec:
            description: The service, its total count, and how it is placed and rolled out.
            type: object
            properties:
              replicas:
                description: The total over all members.
                type: integer
                default: 1
                maximum: 100000
                minimum: 0
              service:
                description: A ServiceDeployment's spec, without its counts. Here onFailure is Rollback by default.
                type: object
                properties:
                  selector:
                    description: Selects the service's pods. Immutable.
                    type: object
                    properties:
                      matchLabels:
                        description: Labels that must all be present, with these values.
                        type: object
                        additionalProperties:
                          type: string
                      matchExpressions:
                        description: Conditions that must all hold.
                        type: array
                        items:
                          description: One condition on a label.
                          type: object
                          properties:
                            key:
                              description: The label's key.
                              type: string
                            operator:
                              description: How the label is compared with the values.
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            values:
                              description: Required for In and NotIn, and absent otherwise.
                              type: array
                              items:
                                type: string
                          required:
                          - key
                          - operator
                          x-kubernetes-validations:
                          - message: values must be set for the operators In and NotIn, and only for those
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                        maxItems: 64
                    x-kubernetes-map-type: atomic
                    x-kubernetes-validations:
                    - message: selector is immutable
                      rule: self == oldSelf
                  template:
                    description: The pod template. The API server checks it when it is written to the workload.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  strategy:
                    description: A Deployment's strategy.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  updateStrategy:
                    description: 'A CloneSet''s updateStrategy, such as {type: InPlaceIfPossible}.'
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  minReadySeconds:
                    description: How long a pod must be ready to count as available.
                    type: integer
                    maximum: 2147483647
                    minimum: 0
                  revisionHistoryLimit:
                    description: How many old revisions the workload keeps.
                    type: integer
                    maximum: 2147483647
                    minimum: 0
                  progressDeadlineSeconds:
                    description: How long without progress makes a Failure. It does not run while the service is held.
                    type: integer
                    default: 600
                    maximum: 2147483647
                    minimum: 1
                  onFailure:
                    description: What a Failure does to the workload. Hold leaves it as it is. Rollback puts the last template
                      that succeeded on it, leaves this spec alone, and stays Failure until the template here changes.
                    type: string
                    default: Rollback
                    enum:
                    - Hold
                    - Rollback
                  tier:
                    description: 0 (most critical) to 5. Without it, no failover touches the service, unless one with a tier
                      depends on it.
                    type: integer
                    maximum: 5
                    minimum: 0
                  failoverMaxReplicas:
                    description: No failover raises the service beyond this.
                    type: integer
                    maximum: 100000
                    minimum: 0
                  dependsOn:
                    description: The ServiceScales that this service cannot serve without, each as NAME in this namespace
                      or as NAMESPACE/NAME. In a failover, a service counts as the most critical tier that depends on it,
                      directly or not.
                    type: array
                    items:
                      type: string
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    maxItems: 200
                  peakReplicas:
                    description: A declared peak, for a new cluster or a plan from files.
                    type: integer
                    maximum: 100000
                    minimum: 0
                  workloadKind:
                    description: The kind that runs the pods. CloneSet needs OpenKruise. Immutable.
                    type: string
                    default: Deployment
                    enum:
                    - Deployment
                    - CloneSet
                    x-kubernetes-validations:
                    - message: workloadKind is immutable
                      rule: self == oldSelf
                  disruptionBudget:
                    description: The PodDisruptionBudget of the service's pods. Without it there is none.
                    type: object
                    properties:
                      minAvailable:
                        description: How many pods, or what percentage, must stay available.
                        minimum: 0
                        pattern: ^(100|[0-9]{1,2})%$
                        x-kubernetes-int-or-string: true
                      maxUnavailable:
                        description: How many pods, or what percentage, may be unavailable.
                        minimum: 0
                        pattern: ^(100|[0-9]{1,2})%$
                        x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: set exactly one of minAvailable and maxUnavailable
                      rule: has(self.minAvailable) != has(self.maxUnavailable)
                required:
                - selector
                - template
                x-kubernetes-validations:
                - message: strategy needs workloadKind Deployment
                  rule: '!has(self.strategy) || self.workloadKind == ''Deployment'''
                - message: updateStrategy needs workloadKind CloneSet
                  rule: '!has(self.updateStrategy) || self.workloadKind == ''CloneSet'''
                - message: progressDeadlineSeconds must be above minReadySeconds
                  rule: '!has(self.minReadySeconds) || self.minReadySeconds < self.progressDeadlineSeconds'
              placement:
                description: Which members may have a share, and how widely the shares must be spread.
                type: object
                properties:
                  clusterSelector:
                    description: Only MemberClusters with these labels. By default, all.
                    type: object
                    properties:
                      matchLabels:
                        description: Labels that must all be present, with these values.
                        type: object
                        additionalProperties:
                          type: string
                      matchExpressions:
                        description: Conditions that must all hold.
                        type: array
                        items:
                          description: One condition on a label.
                          type: object
                          properties:
                            key:
                              description: The label's key.
                              type: string
                            operator:
                              description: How the label is compared with the values.
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            values:
                              description: Required for In and NotIn, and absent otherwise.
                              type: array
                              items:
                                type: string
                          required:
                          - key
                          - operator
                          x-kubernetes-validations:
                          - message: values must be set for the operators In and NotIn, and only for those
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                        maxItems: 64
                    x-kubernetes-map-type: atomic
                  minClusters:
                    description: The fewest members that have a share.
                    type: integer
                    default: 1
                    maximum: 1000
                    minimum: 1
                  minZones:
                    description: The fewest zones that the shares must be able to reach. Within a member, its scheduler spreads
                      the pods.
                    type: integer
                    default: 1
                    maximum: 1000
                    minimum: 1
                  minRegions:
                    description: The fewest regions that have a share. Members without a region label count as one region.
                    type: integer
                    default: 1
                    maximum: 1000
                    minimum: 1
                  unreachableAfter:
                    description: How long a member may be unreachable, or leave pods without a node, before the others run
                      those pods.
                    type: string
                    default: 2m
                    maxLength: 32
                    pattern: ^([0-9]{1,5}(\.[0-9]+)?(ms|s|m|h))+$
                  returnAfter:
                    description: How long a lost member must be healthy before its share moves home. By default, unreachableAfter.
                    type: string
                    maxLength: 32
                    pattern: ^([0-9]{1,5}(\.[0-9]+)?(ms|s|m|h))+$
                default: {}
              rollout:
                description: The order in which members get a change of `service`.
                type: object
                properties:
                  stages:
                    description: Each stage starts when every member of the one before reports Success. Members that no stage
                      names go last.
                    type: array
                    items:
                      description: Members that get a change together.
                      type: object
                      properties:
                        clusterSelector:
                          description: The MemberClusters with these labels, unless an earlier stage has them.
                          type: object
                          properties:
                            matchLabels:
                              description: Labels that must all be present, with these values.
                              type: object
                              additionalProperties:
                                type: string
                            matchExpressions:
                              description: Conditions that must all hold.
                              type: array
                              items:
                                description: One condition on a label.
                                type: object
                                properties:
                                  key:
                                    description: The label's key.
                                    type: string
                                  operator:
                                    description: How the label is compared with the values.
                                    type: string
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                  values:
                                    description: Required for In and NotIn, and absent otherwise.
                                    type: array
                                    items:
                                      type: string
                                required:
                                - key
                                - operator
                                x-kubernetes-validations:
                                - message: values must be set for the operators In and NotIn, and only for those
                                  rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                              maxItems: 64
                          x-kubernetes-map-type: atomic
                      required:
                      - clusterSelector
                    maxItems: 32
                  bake:
                    description: How long to wait between a stage's Success and the start of the next.
                    type: string
                    default: 0s
                    maxLength: 32
                    pattern: ^([0-9]{1,5}(\.[0-9]+)?(ms|s|m|h))+$
                default: {}
            required:
            - service
          status:
            description: Where the replicas are, and how far the rollout has got.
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
              workflowStatus:
                description: InProgress, Success or Failure. The last two are final for their generation.
                type: string
                enum:
                - InProgress
                - Success
                - Failure
              progress:
                description: The clock of the progress deadline. It is absent while nothing is expected to move.
                type: object
                properties:
                  time:
                    description: When progress was last made.
                    type: string
                    format: date-time
                  desired:
                    description: The count that was being worked towards.
                    type: integer
                  remaining:
                    description: The fewest pods so far that still had to become available or go away.
                    type: integer
                  specHash:
                    description: A hash of the workload's spec, apart from its count. Another spec starts the clock again.
                    type: string
                required:
                - time
                - desired
              replicas:
                description: The pods that the reachable members count.
                type: integer
              readyReplicas:
                description: The pods that are ready in the reachable members.
                type: integer
              selector:
                description: The pod selector, for /scale.
                type: string
              clusters:
                description: Each member that has a ServiceDeployment, or is to get one.
                type: array
                items:
                  description: The ServiceDeployment in one member.
                  type: object
                  properties:
                    name:
                      description: The MemberCluster.
                      type: string
                    replicas:
                      description: The count that the hub has ordered. It is stored here before it is written to the member.
                      type: integer
                    coverReplicas:
                      description: How many of those stand in for other members.
                      type: integer
                    readyReplicas:
                      description: The pods that are ready. 0 while the member is unreachable.
                      type: integer
                    workflowStatus:
                      description: The member's outcome for this generation of the FederatedService.
                      type: string
                      enum:
                      - InProgress
                      - Success
                      - Failure
                    stage:
                      description: Its stage of the rollout, from 1.
                      type: integer
                    reason:
                      description: Where its rollout stands, for programs.
                      type: string
                    message:
                      description: Where its rollout stands, for people.
                      type: string
                    placement:
                      description: Why it has this count.
                      type: string
                  required:
                  - name
              shares:
                description: The placement, which `clusters` moves towards.
                type: array
                items:
                  description: One member's part of the placement.
                  type: object
                  properties:
                    name:
                      description: The MemberCluster.
                      type: string
                    home:
                      description: The replicas that belong in this member. Neither a drain nor a loss changes that.
                      type: integer
                    displaced:
                      description: How many of those the other members run, because this member is drained, is lost, or has
                        just returned.
                      type: integer
                    cover:
                      description: The displaced replicas of other members that this member runs.
                      type: integer
                    room:
                      description: How many of these pods it had room for when its share was last raised.
                      type: integer
                    steppedAt:
                      description: When displaced replicas last moved home.
                      type: string
                      format: date-time
                  required:
                  - name
              rollout:
                description: How far the present `service` has got.
                type: object
                properties:
                  revision:
                    description: A hash of `service`.
                    type: string
                  stage:
                    description: The last stage that has been started.
                    type: integer
                  succeededAt:
                    description: When that stage reported Success. The bake counts from here.
                    type: string
                    format: date-time
                  failedIn:
                    description: The member whose Failure has stopped the rollout.
                    type: string
                required:
                - revision
              lastSuccessfulService:
                description: The last `service` that succeeded in every member. A member that gets a share ahead of its stage
                  runs this.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            default:
              observedGeneration: 0
