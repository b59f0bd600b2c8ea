---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: servicedeployments.servicescale.io
spec:
  group: servicescale.io
  scope: Namespaced
  names:
    kind: ServiceDeployment
    listKind: ServiceDeploymentList
    plural: servicedeployments
    singular: servicedeployment
    shortNames:
    - sdep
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
    - name: Tier
      type: integer
      jsonPath: .spec.tier
    - name: Replicas
      type: integer
      jsonPath: .spec.replicas
    - name: Desired
      type: integer
      jsonPath: .status.desiredReplicas
    - name: Up-to-date
      type: integer
      jsonPath: .status.updatedReplicas
    - name: Available
      type: integer
      jsonPath: .status.availableReplicas
    - name: Status
      type: string
      jsonPath: .status.workflowStatus
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Kind
      type: string
      jsonPath: .spec.workloadKind
      priority: 1
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
      priority: 1
    schema:
      openAPIV3Schema:
        description: A Deployment whose replica count is one intent among others. It owns a workload, a ServiceScale and a
          PDB.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
            description: servicescale.io/v1alpha1
          kind:
            type: string
            description: ServiceDeployment
          metadata:
            type: object
          spec:
            description: A Deployment's spec, with a tier and a disruption budget.
            type: object
            properties:
              replicas:
                description: Becomes the intent `deployment`. Other writers may override it.
                type: integer
                default: 1
                maximum: 100000
                minimum: 0
              coverReplicas:
                description: 'Set by a federation''s hub: how many of `replicas` stand in for a lost or drained cluster. They
                  are left out of the intent `deployment`, and so out of a failover''s base. The floor `federation` holds
                  the whole count.'
                type: integer
                maximum: 100000
                minimum: 0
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
                default: Hold
                enum:
                - Hold
                - Rollback
              tier:
                description: 0 (most critical) to 5. Without it, no failover touches the service, unless one with a tier depends
                  on it.
                type: integer
                maximum: 5
                minimum: 0
              failoverMaxReplicas:
                description: No failover raises the service beyond this.
                type: integer
                maximum: 100000
                minimum: 0
              dependsOn:
                description: The ServiceScales that this service cannot serve without, each as NAME in this namespace or as
                  NAMESPACE/NAME. In a failover, a service counts as the most critical tier that depends on it, directly or
                  not.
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
          status:
            description: How far the rollout has got.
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
              desiredReplicas:
                description: The count that all intents resolve to, which may differ from spec.replicas.
                type: integer
              replicas:
                description: The pods that the workload counts.
                type: integer
              updatedReplicas:
                description: The pods that run the workload's current template.
                type: integer
              readyReplicas:
                description: The pods that are ready.
                type: integer
              availableReplicas:
                description: The pods that have been ready for minReadySeconds.
                type: integer
              selector:
                description: The pod selector, for /scale.
                type: string
              provenTemplate:
                description: A hash of the last template that ran on available pods.
                type: string
              lastSuccessfulTemplate:
                description: That template, which a rollback returns to.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              rollback:
                description: Set while the workload is rolled back.
                type: object
                properties:
                  failedTemplate:
                    description: A hash of that template.
                    type: string
                  cause:
                    description: How it failed.
                    type: string
                required:
                - failedTemplate
                - cause
              workloadHash:
                description: A hash of the workload's spec as we left it, by which a direct edit is noticed.
                type: string
            default:
              observedGeneration: 0
