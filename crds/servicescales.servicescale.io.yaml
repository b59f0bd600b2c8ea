---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: servicescales.servicescale.io
spec:
  group: servicescale.io
  scope: Namespaced
  names:
    kind: ServiceScale
    listKind: ServiceScaleList
    plural: servicescales
    singular: servicescale
    shortNames:
    - ssc
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.intents.autoscaler.replicas
        statusReplicasPath: .status.autoscalerReplicas
        labelSelectorPath: .status.selector
    additionalPrinterColumns:
    - name: Target
      type: string
      jsonPath: .spec.targetRef.name
    - name: Tier
      type: integer
      jsonPath: .spec.tier
    - name: Desired
      type: integer
      jsonPath: .status.desiredReplicas
    - name: Ready
      type: integer
      jsonPath: .status.readyReplicas
    - name: Decided By
      type: string
      jsonPath: .status.decidedBy
    - name: Status
      type: string
      jsonPath: .status.workflowStatus
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Kind
      type: string
      jsonPath: .spec.targetRef.kind
      priority: 1
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
      priority: 1
    - name: Intents
      type: string
      jsonPath: .status.intents
      priority: 1
    schema:
      openAPIV3Schema:
        description: Resolves the intents of several orchestrators into the replica count of one workload.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
            description: servicescale.io/v1alpha1
          kind:
            type: string
            description: ServiceScale
          metadata:
            type: object
          spec:
            description: The workload, and what each writer wants of it.
            type: object
            properties:
              targetRef:
                description: The workload to scale, in the same namespace. Immutable.
                type: object
                properties:
                  apiVersion:
                    description: Such as apps/v1.
                    type: string
                    maxLength: 317
                    pattern: ^([a-z0-9][-a-z0-9.]*/)?[a-z0-9]+$
                  kind:
                    description: 'Any kind with spec.replicas and a selector: Deployment, StatefulSet, CloneSet, Rollout.'
                    type: string
                    maxLength: 63
                    pattern: ^[A-Za-z][A-Za-z0-9]*$
                  name:
                    description: The workload's name.
                    type: string
                    maxLength: 253
                    pattern: ^[a-z0-9][-a-z0-9.]*$
                required:
                - apiVersion
                - kind
                - name
                x-kubernetes-validations:
                - message: targetRef is immutable
                  rule: self == oldSelf
              tier:
                description: 0 (most critical) to 5. Without it, no failover touches the service, unless one with a tier depends
                  on it.
                type: integer
                maximum: 5
                minimum: 0
              failoverMaxReplicas:
                description: 'No failover raises the service beyond this: for a singleton, or a connection limit.'
                type: integer
                maximum: 100000
                minimum: 0
              dependsOn:
                description: The ServiceScales that this one cannot serve without, each as NAME in this namespace or as NAMESPACE/NAME.
                  In a failover, a service counts as the most critical tier that depends on it, directly or not.
                type: array
                items:
                  type: string
                  maxLength: 317
                  pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                maxItems: 200
              peakReplicas:
                description: A declared peak, for a new cluster or a plan from files. status.peakReplicas is at least this.
                type: integer
                maximum: 100000
                minimum: 0
              suspend:
                description: When true, intents are resolved and reported, but nothing is written to the target.
                type: boolean
              intents:
                description: One intent for each writer, by the writer's name. Priorities are walked upward; at each one the
                  largest pin is taken, then lowered to the smallest cap, then raised to the largest floor.
                type: object
                additionalProperties:
                  description: 'What one writer wants: a pin (`replicas`), or a floor and/or a cap.'
                  type: object
                  properties:
                    replicas:
                      description: 'A pin: run exactly this many.'
                      type: integer
                      maximum: 100000
                      minimum: 0
                    minReplicas:
                      description: 'A floor: run at least this many.'
                      type: integer
                      maximum: 100000
                      minimum: 0
                    maxReplicas:
                      description: 'A cap: run at most this many.'
                      type: integer
                      maximum: 100000
                      minimum: 0
                    priority:
                      description: The higher overrides the lower. By default adopted has 0, deployment 100, autoscaler 200,
                        surge-* 300 and any other 500.
                      type: integer
                      maximum: 1000000
                      minimum: 0
                    expiresAt:
                      description: When the controller removes this intent.
                      type: string
                      format: date-time
                      pattern: ^[0-9-]{10}[Tt][0-9:]{8}(\.[0-9]+)?([Zz]|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$
                    reason:
                      description: Why, for people.
                      type: string
                      maxLength: 512
                    base:
                      description: 'Set by a Failover or a ScaleSchedule: the count that its percentage was taken of.'
                      type: integer
                      maximum: 100000
                      minimum: 0
                    origin:
                      description: 'Set by a Failover while it fails back: the bound that the steps started from.'
                      type: integer
                      maximum: 100000
                      minimum: 0
                    windowStart:
                      description: 'Set by a ScaleSchedule: when the window that this intent belongs to opens.'
                      type: string
                      format: date-time
                      pattern: ^[0-9-]{10}[Tt][0-9:]{8}(\.[0-9]+)?([Zz]|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$
                  x-kubernetes-map-type: atomic
                  x-kubernetes-validations:
                  - message: an intent needs replicas, minReplicas or maxReplicas
                    rule: has(self.replicas) || has(self.minReplicas) || has(self.maxReplicas)
                  - message: replicas cannot be combined with minReplicas or maxReplicas
                    rule: '!has(self.replicas) || !(has(self.minReplicas) || has(self.maxReplicas))'
                  - message: minReplicas must not be above maxReplicas
                    rule: '!has(self.minReplicas) || !has(self.maxReplicas) || self.minReplicas <= self.maxReplicas'
                default: {}
                maxProperties: 32
                x-kubernetes-validations:
                - message: the name of an intent must be at most 63 lower-case letters, digits, '-' or '.'
                  rule: self.all(name, size(name) <= 63 && name.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$'))
                - message: the base intent adopted must set replicas, and neither priority nor expiresAt
                  rule: '!has(self.adopted) || (has(self.adopted.replicas) && !has(self.adopted.priority) && !has(self.adopted.expiresAt))'
                - message: the base intent deployment must set replicas, and neither priority nor expiresAt
                  rule: '!has(self.deployment) || (has(self.deployment.replicas) && !has(self.deployment.priority) && !has(self.deployment.expiresAt))'
                - message: the base intent autoscaler must set replicas, and neither priority nor expiresAt
                  rule: '!has(self.autoscaler) || (has(self.autoscaler.replicas) && !has(self.autoscaler.priority) && !has(self.autoscaler.expiresAt))'
            required:
            - targetRef
          status:
            description: What was decided, and how far the target has got.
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
                description: The count that the intents resolve to.
                type: integer
              decidedBy:
                description: The last intent that set or moved the count.
                type: string
              baselineReplicas:
                description: The count that the base intents alone resolve to.
                type: integer
              peakReplicas:
                description: The highest baseline of the last seven days, and at least spec.peakReplicas. Counts reached under
                  a failover's floor are left out.
                type: integer
              recentPeaks:
                description: The baselines that peakReplicas is taken from, oldest and highest first, with one for each day
                  at most. Left out while the service is at its peak.
                type: array
                items:
                  description: A baseline that the service has had.
                  type: object
                  properties:
                    replicas:
                      description: The count.
                      type: integer
                    time:
                      description: When it ended. It counts towards the peak for seven days from then.
                      type: string
                      format: date-time
                  required:
                  - replicas
              excludedBaseline:
                description: Set while the baseline is left out of peakReplicas, because a failover caused it.
                type: object
                properties:
                  replicas:
                    description: The highest such count.
                    type: integer
                  until:
                    description: Set once the floor has gone. The baseline counts again then, or as soon as it is down to
                      the peak.
                    type: string
                    format: date-time
                required:
                - replicas
              replicas:
                description: The pods that the target counts.
                type: integer
              readyReplicas:
                description: The pods that are ready.
                type: integer
              workloadReplicas:
                description: The target's spec.replicas, which leaves out a rollout's surge. Set only while an HPA targets
                  it directly.
                type: integer
              autoscalerReplicas:
                description: The value of the intent `autoscaler`, which is what /scale reports.
                type: integer
              selector:
                description: The target's pod selector, for /scale.
                type: string
              intents:
                description: Every intent in one line, lowest priority first.
                type: string
              observedIntents:
                description: The intents last acted on. One that vanishes stays here for as long as its writer may put it
                  back.
                type: object
                additionalProperties:
                  description: 'What one writer wants: a pin (`replicas`), or a floor and/or a cap.'
                  type: object
                  properties:
                    replicas:
                      description: 'A pin: run exactly this many.'
                      type: integer
                    minReplicas:
                      description: 'A floor: run at least this many.'
                      type: integer
                    maxReplicas:
                      description: 'A cap: run at most this many.'
                      type: integer
                    priority:
                      description: The higher overrides the lower. By default adopted has 0, deployment 100, autoscaler 200,
                        surge-* 300 and any other 500.
                      type: integer
                    expiresAt:
                      description: When the controller removes this intent.
                      type: string
                      format: date-time
                    reason:
                      description: Why, for people.
                      type: string
                    base:
                      description: 'Set by a Failover or a ScaleSchedule: the count that its percentage was taken of.'
                      type: integer
                    origin:
                      description: 'Set by a Failover while it fails back: the bound that the steps started from.'
                      type: integer
                    windowStart:
                      description: 'Set by a ScaleSchedule: when the window that this intent belongs to opens.'
                      type: string
                      format: date-time
                  x-kubernetes-map-type: atomic
              awaitedIntents:
                description: Intents that have vanished, and until when the decrease that this causes is held back.
                type: object
                additionalProperties:
                  type: string
                  format: date-time
              foreignWrites:
                description: Recent writes to the target's replicas that were not ours.
                type: object
                properties:
                  count:
                    description: How many were put back, with no long quiet between them.
                    type: integer
                  manager:
                    description: The field manager of the last one.
                    type: string
                  time:
                    description: When the last one was put back.
                    type: string
                    format: date-time
                required:
                - count
                - manager
                - time
              history:
                description: The last 10 changes of the count, and each writer's latest, oldest first.
                type: array
                items:
                  description: One change of the resolved count.
                  type: object
                  properties:
                    time:
                      description: When it was decided.
                      type: string
                      format: date-time
                    from:
                      description: The count before.
                      type: integer
                    to:
                      description: The count after.
                      type: integer
                    decidedBy:
                      description: The intent that decided it.
                      type: string
                  required:
                  - time
                  - from
                  - to
                  - decidedBy
            default:
              observedGeneration: 0
            x-kubernetes-map-type: atomic
