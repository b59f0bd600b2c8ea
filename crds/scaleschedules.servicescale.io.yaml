---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: scaleschedules.servicescale.io
spec:
  group: servicescale.io
  scope: Cluster
  names:
    kind: ScaleSchedule
    listKind: ScaleScheduleList
    plural: scaleschedules
    singular: scaleschedule
    shortNames:
    - ssch
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Open
      type: boolean
      jsonPath: .status.open
    - name: Next Change
      type: string
      jsonPath: .status.nextChange
    - name: Services
      type: integer
      jsonPath: .status.services
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Time Zone
      type: string
      jsonPath: .spec.timeZone
      priority: 1
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
      priority: 1
    schema:
      openAPIV3Schema:
        description: Puts a floor or a cap on many services during recurring windows of time.
        type: object
        required:
        - spec
        x-kubernetes-validations:
        - message: metadata.name must be at most 51 characters and have no dot, as intents are named after it
          rule: size(self.metadata.name) <= 51 && !self.metadata.name.contains('.')
        properties:
          apiVersion:
            type: string
            description: servicescale.io/v1alpha1
          kind:
            type: string
            description: ScaleSchedule
          metadata:
            type: object
          spec:
            description: The services, and the windows.
            type: object
            properties:
              selector:
                description: Limits the schedule to ServiceScales with these labels.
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
                description: Limits the schedule to namespaces with these labels.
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
              timeZone:
                description: The IANA time zone of the windows, such as Europe/Amsterdam.
                type: string
                default: UTC
                maxLength: 64
                x-kubernetes-validations:
                - message: must be an IANA time zone, such as Europe/Amsterdam
                  rule: self.matches('^[A-Z][-+A-Za-z0-9_/]*$')
              windows:
                description: Where windows overlap, the smallest cap and the largest floor count.
                type: array
                items:
                  description: A recurring span of time, and the floor or cap that holds during it.
                  type: object
                  properties:
                    start:
                      description: When the window opens, as five cron fields in the schedule's time zone.
                      type: string
                      maxLength: 256
                      x-kubernetes-validations:
                      - message: must be five cron fields (minute, hour, day of month, month, day of week), such as 0 20 *
                          * mon-fri
                        rule: self.matches('^ *[-0-9A-Za-z*,/#]+( +[-0-9A-Za-z*,/#]+){4} *$')
                    end:
                      description: The window closes at the first such time after it has opened.
                      type: string
                      maxLength: 256
                      x-kubernetes-validations:
                      - message: must be five cron fields (minute, hour, day of month, month, day of week), such as 0 20 *
                          * mon-fri
                        rule: self.matches('^ *[-0-9A-Za-z*,/#]+( +[-0-9A-Za-z*,/#]+){4} *$')
                    minPercent:
                      description: A floor, as a percentage of each service's baseline when the window opened, rounded up.
                      type: integer
                      maximum: 10000
                      minimum: 0
                    maxPercent:
                      description: A cap, as a percentage of each service's baseline when the window opened, rounded up.
                      type: integer
                      maximum: 10000
                      minimum: 0
                    minReplicas:
                      description: A floor for each service. The larger floor counts, and a floor overrides a cap.
                      type: integer
                      maximum: 100000
                      minimum: 0
                    maxReplicas:
                      description: A cap for each service. The smaller cap counts.
                      type: integer
                      maximum: 100000
                      minimum: 0
                  required:
                  - start
                  - end
                  x-kubernetes-validations:
                  - message: a window needs minPercent, maxPercent, minReplicas or maxReplicas
                    rule: has(self.minPercent) || has(self.maxPercent) || has(self.minReplicas) || has(self.maxReplicas)
                  - message: minPercent must not be above maxPercent
                    rule: '!has(self.minPercent) || !has(self.maxPercent) || self.minPercent <= self.maxPercent'
                  - message: minReplicas must not be above maxReplicas
                    rule: '!has(self.minReplicas) || !has(self.maxReplicas) || self.minReplicas <= self.maxReplicas'
                  - message: start and end must differ
                    rule: self.start != self.end
                maxItems: 24
                minItems: 1
            required:
            - windows
          status:
            description: Which windows are open, and for how many services.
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
              open:
                description: Whether any window is open.
                type: boolean
              openWindows:
                description: The windows that are open.
                type: array
                items:
                  description: A window that is open at present.
                  type: object
                  properties:
                    index:
                      description: Its place in spec.windows, from 0.
                      type: integer
                    openedAt:
                      description: When it opened.
                      type: string
                      format: date-time
                    closesAt:
                      description: When it closes.
                      type: string
                      format: date-time
                  required:
                  - index
                  - openedAt
                  - closesAt
              nextChange:
                description: When a window next opens or closes.
                type: string
                format: date-time
              services:
                description: How many ServiceScales the selectors pick.
                type: integer
              liftedServices:
                description: How many of them have their caps lifted, because a Failover is raising them.
                type: integer
            default:
              observedGeneration: 0
