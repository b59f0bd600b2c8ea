---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: failovers.servicescale.io
spec:
  group: servicescale.io
  scope: Cluster
  names:
    kind: Failover
    listKind: FailoverList
    plural: failovers
    singular: failover
    shortNames:
    - fo
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Active
      type: boolean
      jsonPath: .spec.active
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Viable
      type: string
      jsonPath: .status.conditions[?(@.type=="Viable")].status
    - name: Services
      type: integer
      jsonPath: .status.services
    - name: Blocked
      type: integer
      jsonPath: .status.blockedCount
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Hold
      type: string
      jsonPath: .status.hold.cause
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: Raises critical tiers and sheds low ones while a region is out, then gives it all back.
        type: object
        required:
        - spec
        x-kubernetes-validations:
        - message: metadata.name must be at most 54 characters, so that the intent failover-<name> fits
          rule: size(self.metadata.name) <= 54
        properties:
          apiVersion:
            type: string
            description: servicescale.io/v1alpha1
          kind:
            type: string
            description: Failover
          metadata:
            type: object
          spec:
            description: The policy, and the switch that engages it.
            type: object
            properties:
              selector:
                description: Limits the failover to ServiceScales with these labels.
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
              namespaceSelector:
                description: Limits the failover to namespaces with these labels.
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
              scaleUp:
                description: The tiers that get a floor.
                type: array
                items:
                  description: Raises some tiers.
                  type: object
                  properties:
                    tiers:
                      description: The tiers to raise.
                      type: array
                      items:
                        type: integer
                        maximum: 5
                        minimum: 0
                      maxItems: 6
                      minItems: 1
                    percent:
                      description: The floor, as a percentage of each service's base, rounded up.
                      type: integer
                      maximum: 10000
                      minimum: 100
                    minReplicas:
                      description: The least floor, which also wakes a service that is at zero.
                      type: integer
                      maximum: 100000
                      minimum: 0
                    of:
                      description: 'What the percentage is taken of: Current, the default, which is each service''s count
                        when it is raised, or Peak, which is its status.peakReplicas.'
                      type: string
                      enum:
                      - Current
                      - Peak
                    autoscalerMaxPercent:
                      description: While a service's HPA is at its maximum, the floor follows what the HPA would ask for,
                        up to this percentage of its maxReplicas. The HPA is never edited.
                      type: integer
                      maximum: 10000
                      minimum: 100
                  required:
                  - tiers
                  - percent
                maxItems: 6
              shed:
                description: The tiers that get a cap. AsNeeded takes the rules in this order, and a rule's least critical
                  tier first.
                type: array
                items:
                  description: Sheds some tiers.
                  type: object
                  properties:
                    tiers:
                      description: The tiers to shed.
                      type: array
                      items:
                        type: integer
                        maximum: 5
                        minimum: 0
                      maxItems: 6
                      minItems: 1
                    keepPercent:
                      description: The cap, as a percentage of each service's base, rounded up.
                      type: integer
                      maximum: 100
                      minimum: 0
                    restore:
                      description: 'When the shed pods come back: OnFailback, the default, or WhenCapacityAllows, which is
                        as soon as the raised tiers run and there is room or a node can be launched.'
                      type: string
                      enum:
                      - OnFailback
                      - WhenCapacityAllows
                  required:
                  - tiers
                  - keepPercent
                maxItems: 6
              shedding:
                description: AsNeeded sheds only what the raised tiers lack room for. All sheds every named tier in full.
                type: string
                default: AsNeeded
                enum:
                - AsNeeded
                - All
              failback:
                description: The pace of the way back.
                type: object
                properties:
                  stepPercent:
                    description: How much of the original distance to its base each step moves a bound.
                    type: integer
                    default: 25
                    maximum: 100
                    minimum: 1
                  interval:
                    description: The least time between steps.
                    type: string
                    default: 30s
                    maxLength: 32
                    pattern: ^([0-9]{1,5}(\.[0-9]+)?(ms|s|m|h))+$
                  readyTimeout:
                    description: How long restored pods are waited for before their service is listed in status.blocked and
                      the rest go ahead. progressDeadlineSeconds applies if that is shorter.
                    type: string
                    default: 1m
                    maxLength: 32
                    pattern: ^([0-9]{1,5}(\.[0-9]+)?(ms|s|m|h))+$
                  manual:
                    description: When true, each step, the first too, waits for `servicescale failover step`.
                    type: boolean
                  gates:
                    description: Queries for the controller's --prometheus-url. One that fails, is empty or cannot be asked
                      holds the failback. One that fails during a drill ends the drill.
                    type: array
                    items:
                      description: A Prometheus query whose result must be within bounds.
                      type: object
                      properties:
                        name:
                          description: Names the gate in the status and in reports.
                          type: string
                          maxLength: 63
                          minLength: 1
                        query:
                          description: PromQL that gives a scalar or an instant vector. Every series must be within the bounds.
                          type: string
                          maxLength: 2048
                          minLength: 1
                        min:
                          description: The lowest value that passes.
                          type: number
                        max:
                          description: The highest value that passes.
                          type: number
                      required:
                      - name
                      - query
                      x-kubernetes-validations:
                      - message: a gate needs min or max
                        rule: has(self.min) || has(self.max)
                      - message: a gate's min must not be above its max
                        rule: '!has(self.min) || !has(self.max) || self.min <= self.max'
                    maxItems: 10
                    x-kubernetes-validations:
                    - message: each gate needs a name of its own
                      rule: self.all(gate, self.exists_one(other, other.name == gate.name))
                default: {}
              progressDeadlineSeconds:
                description: How long a service may take to get there before it is listed in status.blocked and no longer
                  waited for.
                type: integer
                default: 300
                maximum: 2147483647
                minimum: 1
              viability:
                description: 'What the condition Viable and status.plan assume in Standby. By default: the present counts,
                  and every zone alive.'
                type: object
                properties:
                  at:
                    description: Now plans for the present counts. Peak plans for every service at its status.peakReplicas.
                    type: string
                    default: Now
                    enum:
                    - Now
                    - Peak
                  withoutZone:
                    description: A zone whose nodes are taken to be lost, or Any for the worst of all zones. Without it, every
                      zone is alive.
                    type: string
                    maxLength: 63
                    minLength: 1
              objectives:
                description: What a run must achieve to pass. They change nothing about how it is carried out.
                type: array
                items:
                  description: How soon some raised tiers must be ready.
                  type: object
                  properties:
                    tiers:
                      description: The tiers.
                      type: array
                      items:
                        type: integer
                        maximum: 5
                        minimum: 0
                      maxItems: 6
                      minItems: 1
                    readyWithin:
                      description: The time from the start until every raised service of these tiers has all of its pods ready.
                      type: string
                      maxLength: 32
                      pattern: ^([0-9]{1,5}(\.[0-9]+)?(ms|s|m|h))+$
                  required:
                  - tiers
                  - readyWithin
                maxItems: 12
              active:
                description: True engages the failover. Set it at run time and never in Git, where self-heal would undo it
                  in mid-outage.
                type: boolean
              incident:
                description: Overrides of the policy for one activation. It is cleared on the return to Standby. Never keep
                  it in Git.
                type: object
                properties:
                  percent:
                    description: 'A percentage by tier, such as {"0": 300}. Below 100 for a shed tier it replaces keepPercent;
                      otherwise it is a floor.'
                    type: object
                    additionalProperties:
                      type: integer
                      maximum: 10000
                      minimum: 0
                    maxProperties: 6
                    x-kubernetes-validations:
                    - message: each key of percent is a tier, 0 to 5
                      rule: self.all(tier, tier in ['0', '1', '2', '3', '4', '5'])
                  exempt:
                    description: ServiceScales to leave alone, each as NAMESPACE/NAME.
                    type: array
                    items:
                      type: string
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?/[a-z0-9][-a-z0-9.]*$
                  tiers:
                    description: 'The tier that a ServiceScale counts as, by its NAMESPACE/NAME, such as {data/geo: 0}. What
                      it depends on is promoted with it.'
                    type: object
                    additionalProperties:
                      type: integer
                      maximum: 5
                      minimum: 0
                    maxProperties: 500
                    x-kubernetes-validations:
                    - message: each key of tiers is a ServiceScale's NAMESPACE/NAME
                      rule: self.all(service, service.contains('/'))
                  namespaces:
                    description: If set, only services in these namespaces are touched.
                    type: array
                    items:
                      type: string
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  shedding:
                    description: Replaces spec.shedding.
                    type: string
                    enum:
                    - AsNeeded
                    - All
                  until:
                    description: When the failover ends by itself.
                    type: string
                    format: date-time
                    pattern: ^[0-9-]{10}[Tt][0-9:]{8}(\.[0-9]+)?([Zz]|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$
                  start:
                    description: Who ran `failover start`, and why. A later start with a reason replaces it.
                    type: object
                    properties:
                      by:
                        description: Who asked.
                        type: string
                        maxLength: 256
                      reason:
                        description: Why, for people.
                        type: string
                        maxLength: 512
                      time:
                        description: When.
                        type: string
                        format: date-time
                        pattern: ^[0-9-]{10}[Tt][0-9:]{8}(\.[0-9]+)?([Zz]|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$
                  hold:
                    description: While this is present, the failback takes no step, not even the first.
                    type: object
                    properties:
                      by:
                        description: Who asked.
                        type: string
                        maxLength: 256
                      reason:
                        description: Why, for people.
                        type: string
                        maxLength: 512
                      time:
                        description: When.
                        type: string
                        format: date-time
                        pattern: ^[0-9-]{10}[Tt][0-9:]{8}(\.[0-9]+)?([Zz]|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$
                  resume:
                    description: Who last lifted a hold, and why. It is only for the record.
                    type: object
                    properties:
                      by:
                        description: Who asked.
                        type: string
                        maxLength: 256
                      reason:
                        description: Why, for people.
                        type: string
                        maxLength: 512
                      time:
                        description: When.
                        type: string
                        format: date-time
                        pattern: ^[0-9-]{10}[Tt][0-9:]{8}(\.[0-9]+)?([Zz]|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$
                  step:
                    description: Written by `failover step`.
                    type: object
                    properties:
                      toPercent:
                        description: How far the failback may go, as in status.failback.floorPercent.
                        type: integer
                        maximum: 100
                        minimum: 1
                      activation:
                        description: The status.activations that this is for, so that it does not apply to a later failback.
                        type: integer
                        minimum: 0
                      skipGates:
                        description: When true, the gates do not hold this step.
                        type: boolean
                      request:
                        description: Who asked for the step, and why.
                        type: object
                        properties:
                          by:
                            description: Who asked.
                            type: string
                            maxLength: 256
                          reason:
                            description: Why, for people.
                            type: string
                            maxLength: 512
                          time:
                            description: When.
                            type: string
                            format: date-time
                            pattern: ^[0-9-]{10}[Tt][0-9:]{8}(\.[0-9]+)?([Zz]|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$
                    required:
                    - toPercent
                    - activation
                  abortReason:
                    description: Set by the controller when a failing gate ends a drill. The failback then takes a single
                      step.
                    type: string
                    maxLength: 512
            x-kubernetes-validations:
            - message: a tier may be in the tiers of only one rule of scaleUp and shed
              rule: '[0, 1, 2, 3, 4, 5].all(tier, (has(self.scaleUp) ? size(self.scaleUp.filter(rule, tier in rule.tiers))
                : 0) + (has(self.shed) ? size(self.shed.filter(rule, tier in rule.tiers)) : 0) <= 1)'
          status:
            description: Where the failover stands.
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
              phase:
                description: Standby, Engaging, Active or FailingBack.
                type: string
                enum:
                - Standby
                - Engaging
                - Active
                - FailingBack
              activations:
                description: How many times it has been engaged.
                type: integer
              activatedAt:
                description: When the latest activation began.
                type: string
                format: date-time
              engagedAt:
                description: When it was engaged, or last edited while engaged. The progress deadline counts from here.
                type: string
                format: date-time
              services:
                description: How many services it touches at present.
                type: integer
              tiers:
                description: Progress by tier.
                type: array
                items:
                  description: How far the services of one tier have got.
                  type: object
                  properties:
                    tier:
                      description: The tier.
                      type: integer
                    action:
                      description: Whether these services have a floor or a cap.
                      type: string
                      enum:
                      - Raise
                      - Shed
                    services:
                      description: How many services there are.
                      type: integer
                    settled:
                      description: How many have reached their resolved count.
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
                  required:
                  - tier
                  - action
                  - services
                  - settled
                  - baseReplicas
                  - desiredReplicas
                  - readyReplicas
              blocked:
                description: 'Services that are past the deadline, overridden, or unable to move: the 500 most critical.'
                type: array
                items:
                  description: A service that is no longer waited for.
                  type: object
                  properties:
                    service:
                      description: NAMESPACE/NAME of its ServiceScale.
                      type: string
                    reason:
                      description: What is wrong.
                      type: string
                  required:
                  - service
                  - reason
              blockedCount:
                description: How many such services there are.
                type: integer
              warnings:
                description: 'HPAs at their maximum, and dependencies that do not exist: the 200 most critical.'
                type: array
                items:
                  description: Something that may keep a service from carrying its load.
                  type: object
                  properties:
                    service:
                      description: NAMESPACE/NAME of its ServiceScale.
                      type: string
                    reason:
                      description: AutoscalerAtMaximum, AutoscalerOnWorkload or MissingDependency.
                      type: string
                    message:
                      description: What is wrong, and what to do.
                      type: string
                  required:
                  - service
                  - reason
                  - message
              promotions:
                description: 'Services that count as another tier than their own, and because of whom: the 200 most critical.'
                type: array
                items:
                  description: A service that does not count as its own tier.
                  type: object
                  properties:
                    service:
                      description: NAMESPACE/NAME of its ServiceScale.
                      type: string
                    tier:
                      description: The tier that it counts as.
                      type: integer
                    ownTier:
                      description: Its spec.tier.
                      type: integer
                    by:
                      description: NAMESPACE/NAME of the service that depends on it. Left out if incident.tiers gives the
                        tier.
                      type: string
                  required:
                  - service
                  - tier
              exempt:
                description: 'The exempt services, which are not counted in `tiers`: the first 200.'
                type: array
                items:
                  description: A service that incident.exempt takes out of the failover.
                  type: object
                  properties:
                    service:
                      description: NAMESPACE/NAME of its ServiceScale.
                      type: string
                    tier:
                      description: The tier that it counts as.
                      type: integer
                    desiredReplicas:
                      description: Its resolved count.
                      type: integer
                    readyReplicas:
                      description: Its ready pods.
                      type: integer
                  required:
                  - service
                  - desiredReplicas
                  - readyReplicas
              failback:
                description: How far the way back has got.
                type: object
                properties:
                  floorPercent:
                    description: The share of their distance that floors have been moved by.
                    type: integer
                  capPercent:
                    description: The same for caps, which follow the floors within each step.
                    type: integer
                  stepTime:
                    description: When the current step began.
                    type: string
                    format: date-time
                  capTier:
                    description: Caps move tier by tier. Those of tiers above this one have yet to reach capPercent.
                    type: integer
                  movedAt:
                    description: When the floors or a tier's caps last moved. The wait for readiness counts from here.
                    type: string
                    format: date-time
                required:
                - floorPercent
                - capPercent
                - stepTime
              hold:
                description: What keeps the failback from moving. A person's hold is shown before the failback too.
                type: object
                properties:
                  cause:
                    description: Requested by a person, Manual while a step is awaited, or Gate.
                    type: string
                    enum:
                    - Requested
                    - Manual
                    - Gate
                  message:
                    description: The cause in a sentence, with who and why.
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
                required:
                - cause
                - message
                - since
              gates:
                description: The latest answer to each gate.
                type: array
                items:
                  description: The latest answer to one gate's query.
                  type: object
                  properties:
                    name:
                      description: The gate.
                      type: string
                    state:
                      description: Passing, Failing, or Unknown if the result is empty or not a number, or Prometheus cannot
                        be asked.
                      type: string
                      enum:
                      - Passing
                      - Failing
                      - Unknown
                    message:
                      description: Why it does not pass.
                      type: string
                    value:
                      description: The value nearest to a bound, or furthest beyond one. In Standby, a gate that passes has
                        none.
                      type: number
                  required:
                  - name
                  - state
              run:
                description: 'The latest run: who started it and why, and its objectives. It is kept until the next.'
                type: object
                properties:
                  startedAt:
                    description: When it began. The objectives count from here.
                    type: string
                    format: date-time
                  drill:
                    description: Whether it is a drill.
                    type: boolean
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
                    description: What status.plan was just before.
                    type: object
                    properties:
                      viable:
                        description: Whether every pod of the raised tiers would find a node. True only if the verdict is
                          Viable.
                        type: boolean
                      verdict:
                        description: Viable, NotViable, or Unknown if that depends on something that cannot be read or is
                          not modelled.
                        type: string
                        enum:
                        - Viable
                        - NotViable
                        - Unknown
                      raisedReplicas:
                        description: The pods that the raised tiers would gain.
                        type: integer
                      shedReplicas:
                        description: The pods that would be shed.
                        type: integer
                      unplacedReplicas:
                        description: The pods of the raised tiers that might find no node.
                        type: integer
                      nodesToLaunch:
                        description: The nodes that would be launched for what shedding cannot free.
                        type: integer
                      reservedNodes:
                        description: How many of those nodes would be in capacity reservations, if any.
                        type: integer
                      extraCostPerHour:
                        description: The price of those nodes.
                        type: number
                      freeRoomNeeded:
                        description: The CPU and memory that the raised tiers would take beyond what a full shed frees. A
                          federation's hub leaves so much free.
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
                  objectives:
                    description: The objectives as they were when it began, and whether each is met.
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
                  abortReason:
                    description: The failing gate that ended the drill.
                    type: string
                  endedAt:
                    description: When the Failover was back in Standby.
                    type: string
                    format: date-time
                required:
                - startedAt
              lastRunNumber:
                description: The highest number that one of its FailoverRuns has had, so that a deleted run's is not used
                  again.
                type: integer
              plan:
                description: What engaging it would take. The condition Viable names what stands in the way.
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
                  shedReplicas:
                    description: The pods that would be shed.
                    type: integer
                  unplacedReplicas:
                    description: The pods of the raised tiers that might find no node.
                    type: integer
                  nodesToLaunch:
                    description: The nodes that would be launched for what shedding cannot free.
                    type: integer
                  reservedNodes:
                    description: How many of those nodes would be in capacity reservations, if any.
                    type: integer
                  extraCostPerHour:
                    description: The price of those nodes.
                    type: number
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
              shedSteering:
                description: True if the controller chooses which of a service's pods are shed. The plan's `shedReplicas`
                  assumes that.
                type: boolean
              capacity:
                description: The capacity that it needs and the capacity that it is freeing, while it is engaged.
                type: object
                properties:
                  observedGeneration:
                    description: The generation of the spec that this is about.
                    type: integer
                  changedAt:
                    description: When it last changed.
                    type: string
                    format: date-time
                  needed:
                    description: The pods that each raised workload must have, for those that have fewer on nodes.
                    type: object
                    additionalProperties:
                      type: integer
                  freeing:
                    description: The pods that each shed workload goes down to before a node is worth launching.
                    type: object
                    additionalProperties:
                      type: integer
                required:
                - observedGeneration
                - changedAt
              record:
                description: When each tier was raised, shed and restored. It is kept until the next activation.
                type: array
                items:
                  description: What happened to one tier in the latest activation.
                  type: object
                  properties:
                    tier:
                      description: The tier.
                      type: integer
                    raisedAt:
                      description: When all of its services had reached their floors.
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
              trace:
                description: The W3C traceparent of this activation, when tracing is on.
                type: string
            default:
              observedGeneration: 0
