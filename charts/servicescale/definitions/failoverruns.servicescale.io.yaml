---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: failoverruns.servicescale.io
spec:
  group: servicescale.io
  scope: Cluster
  names:
    kind: FailoverRun
    listKind: FailoverRunList
    plural: failoverruns
    singular: failoverrun
    shortNames:
    - forun
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Failover
      type: string
      jsonPath: .spec.failover
    - name: Drill
      type: boolean
      jsonPath: .spec.drill
    - name: Verdict
      type: string
      jsonPath: .status.verdict
    - name: By
      type: string
      jsonPath: .spec.startedBy
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: The record of one activation of a Failover, from its start until it is back in Standby. The controller
          writes it, and keeps the last 50 of each Failover.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
            description: servicescale.io/v1alpha1
          kind:
            type: string
            description: FailoverRun
          metadata:
            type: object
          spec:
            description: How the run began.
            type: object
            properties:
              failover:
                description: The name of the Failover.
                type: string
                maxLength: 63
                minLength: 1
              failoverUid:
                description: Its uid. A run outlives its Failover, and a new Failover of that name goes on with the next number.
                type: string
                default: ''
                maxLength: 64
              number:
                description: The run's number, from 1.
                type: integer
                minimum: 1
              drill:
                description: Whether it is a drill.
                type: boolean
                default: false
              startedAt:
                description: When the controller engaged the Failover.
                type: string
                format: date-time
                pattern: ^[0-9-]{10}[Tt][0-9:]{8}(\.[0-9]+)?([Zz]|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$
              startedBy:
                description: Who ran `failover start`.
                type: string
              reason:
                description: Why, in that person's words.
                type: string
              namespaces:
                description: The namespaces that it was limited to, if it was.
                type: array
                items:
                  type: string
              plan:
                description: The Failover's status.plan just before.
                type: object
                properties:
                  viable:
                    description: Whether every pod of the raised tiers would find a node. True only if the verdict is Viable.
                    type: boolean
                  verdict:
                    description: Viable, NotViable, or Unknown if that depends on something that cannot be read or is not
                      modelled.
                    type: string
                    enum:
                    - Viable
                    - NotViable
                    - Unknown
                  raisedReplicas:
                    description: The pods that the raised tiers would gain.
                    type: integer
                    default: 0
                  shedReplicas:
                    description: The pods that would be shed.
                    type: integer
                    default: 0
                  unplacedReplicas:
                    description: The pods of the raised tiers that might find no node.
                    type: integer
                    default: 0
                  nodesToLaunch:
                    description: The nodes that would be launched for what shedding cannot free.
                    type: integer
                    default: 0
                  reservedNodes:
                    description: How many of those nodes would be in capacity reservations, if any.
                    type: integer
                  extraCostPerHour:
                    description: The price of those nodes.
                    type: number
                    default: 0
                  freeRoomNeeded:
                    description: The CPU and memory that the raised tiers would take beyond what a full shed frees. A federation's
                      hub leaves so much free.
                    type: object
                    additionalProperties:
                      type: string
                  checkedAt:
                    description: When this was worked out. While the figures stay the same, it moves only every ten minutes.
                    type: string
                    format: date-time
                required:
                - viable
                - checkedAt
            required:
            - failover
            - number
            - startedAt
            x-kubernetes-validations:
            - message: the spec of a run is immutable
              rule: self == oldSelf
          status:
            description: What happened.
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
              verdict:
                description: Failed as soon as an objective is missed or a gate ends the drill, and Passed once the run has
                  ended without either. The condition Ready says why.
                type: string
                enum:
                - Passed
                - Failed
                - InProgress
              phase:
                description: The Failover's phase, as last recorded.
                type: string
                enum:
                - Standby
                - Engaging
                - Active
                - FailingBack
              failbackPercent:
                description: How far the floors are on the way back, during the failback.
                type: integer
              updatedAt:
                description: When this was last brought up to date.
                type: string
                format: date-time
              endedAt:
                description: When the run ended.
                type: string
                format: date-time
              abortReason:
                description: The failing gate that ended the drill.
                type: string
              objectives:
                description: The objectives as they were when the run began, and whether each was met.
                type: array
                items:
                  description: How a run has done against one objective.
                  type: object
                  properties:
                    tiers:
                      description: The objective's tiers.
                      type: array
                      items:
                        type: integer
                    readyWithin:
                      description: The time that it allows.
                      type: string
                    state:
                      description: Pending, Met, Missed, or NotMeasured if no service of these tiers was raised.
                      type: string
                      enum:
                      - Pending
                      - Met
                      - Missed
                      - NotMeasured
                    readyAfterSeconds:
                      description: The time from the start until every raised service of these tiers was first ready.
                      type: number
                    message:
                      description: The outcome in a sentence.
                      type: string
                  required:
                  - tiers
                  - readyWithin
              tiers:
                description: Each tier's counts and times.
                type: array
                items:
                  description: What happened to one tier. The counts are those when the failback began, or the latest until
                    then.
                  type: object
                  properties:
                    tier:
                      description: The tier.
                      type: integer
                    action:
                      description: Raise or Shed.
                      type: string
                    services:
                      description: How many services it has.
                      type: integer
                    baseReplicas:
                      description: The sum of their bases.
                      type: integer
                    desiredReplicas:
                      description: The sum of their resolved counts.
                      type: integer
                    readyReplicas:
                      description: The sum of their ready pods.
                      type: integer
                    raisedAt:
                      description: When all of its services had first reached their floors.
                      type: string
                      format: date-time
                    shedAt:
                      description: When it first gave up pods.
                      type: string
                      format: date-time
                    restoredAt:
                      description: When it was back at its normal counts.
                      type: string
                      format: date-time
                  required:
                  - tier
                  - action
                  - services
                  - baseReplicas
                  - desiredReplicas
                  - readyReplicas
              events:
                description: People's requests, the phases and the failback's steps, oldest first.
                type: array
                items:
                  description: A person's request, a change of phase, or a failback step.
                  type: object
                  properties:
                    time:
                      description: When it happened.
                      type: string
                      format: date-time
                    type:
                      description: What happened.
                      type: string
                      enum:
                      - StartRequested
                      - HoldRequested
                      - StepRequested
                      - ResumeRequested
                      - PhaseChanged
                      - StepTaken
                      - Interrupted
                    message:
                      description: The person's reason, the phase, how far the step went, or why the run was interrupted.
                      type: string
                    by:
                      description: Who asked.
                      type: string
                  required:
                  - time
                  - type
              holds:
                description: When the failback was held, and by what.
                type: array
                items:
                  description: A time during which the failback was not allowed to move.
                  type: object
                  properties:
                    cause:
                      description: Requested by a person, Manual while a step was awaited, or Gate.
                      type: string
                      enum:
                      - Requested
                      - Manual
                      - Gate
                    message:
                      description: What held it, as first reported.
                      type: string
                    by:
                      description: Who set the hold.
                      type: string
                    reason:
                      description: Why, in that person's words.
                      type: string
                    since:
                      description: When it began.
                      type: string
                      format: date-time
                    until:
                      description: When it ended.
                      type: string
                      format: date-time
                  required:
                  - cause
                  - message
                  - since
              overrides:
                description: The overrides of the policy.
                type: array
                items:
                  description: One override of the policy in spec.incident.
                  type: object
                  properties:
                    message:
                      description: What was overridden.
                      type: string
                    since:
                      description: When it was set.
                      type: string
                      format: date-time
                    until:
                      description: When it was taken back, or the run ended.
                      type: string
                      format: date-time
                  required:
                  - message
                  - since
              blocked:
                description: The services that were blocked at some time.
                type: array
                items:
                  description: A service that was not waited for.
                  type: object
                  properties:
                    service:
                      description: NAMESPACE/NAME of its ServiceScale.
                      type: string
                    reason:
                      description: What was wrong, as first reported.
                      type: string
                    since:
                      description: When it was blocked.
                      type: string
                      format: date-time
                    until:
                      description: When it recovered, or the failover stopped asking this of it.
                      type: string
                      format: date-time
                  required:
                  - service
                  - reason
                  - since
              blockedCount:
                description: How many services were blocked when the failback began, or at present until then.
                type: integer
              truncated:
                description: True if events, holds, overrides or blocked had more than 100 entries. The first 100 are kept.
                type: boolean
              samples:
                description: Ready pods by tier over time. Beyond 240 samples, those that change the chart least are dropped.
                type: array
                items:
                  description: The ready pods from one moment until the next sample.
                  type: object
                  properties:
                    seconds:
                      description: The time since the run began.
                      type: number
                    ready:
                      description: The ready pods by tier.
                      type: object
                      additionalProperties:
                        type: integer
                  required:
                  - seconds
                  - ready
            default:
              observedGeneration: 0
