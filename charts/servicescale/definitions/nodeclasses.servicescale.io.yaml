---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeclasses.servicescale.io
spec:
  group: servicescale.io
  scope: Cluster
  names:
    kind: NodeClass
    listKind: NodeClassList
    plural: nodeclasses
    singular: nodeclass
    shortNames:
    - sncl
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Provider
      type: string
      jsonPath: .status.provider
    - name: Types
      type: integer
      jsonPath: .status.catalog.instanceTypes
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
      priority: 1
    schema:
      openAPIV3Schema:
        description: Where and how a NodePool's nodes are launched.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
            description: servicescale.io/v1alpha1
          kind:
            type: string
            description: NodeClass
          metadata:
            type: object
          spec:
            description: Exactly one provider's settings.
            type: object
            properties:
              sandbox:
                description: Simulated machines, for the sandbox's kubelet. Their types come from `run --catalog`.
                type: object
                properties:
                  startupDelay:
                    description: How long after its launch a node joins the cluster.
                    type: string
                    default: 0s
                    maxLength: 32
                    pattern: ^([0-9]{1,5}(\.[0-9]+)?(ms|s|m|h))+$
                  deviceDelay:
                    description: How long after it joins a node shows its extended resources, such as GPUs.
                    type: string
                    default: 0s
                    maxLength: 32
                    pattern: ^([0-9]{1,5}(\.[0-9]+)?(ms|s|m|h))+$
                  image:
                    description: The image of new nodes. Changing it makes the others drift.
                    type: string
                    default: sandbox-1
                  outOfStock:
                    description: Offerings whose launch fails.
                    type: array
                    items:
                      description: Some offerings. A field that is absent matches all.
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
                  neverRegister:
                    description: Machines that are launched meanwhile never join the cluster.
                    type: boolean
                    default: false
                  neverReady:
                    description: Machines that are launched meanwhile join, but never become ready.
                    type: boolean
                    default: false
                  extraTaints:
                    description: Taints that new nodes join with, though no pool declares them.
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
                  reservedResources:
                    description: New nodes have this much less allocatable than the catalog says.
                    type: object
                    additionalProperties:
                      minimum: 0
                      pattern: ^\+?([0-9]{1,18}(\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                      x-kubernetes-int-or-string: true
                  missingLabels:
                    description: Labels that new nodes join without.
                    type: array
                    items:
                      type: string
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                  interruptions:
                    description: Notices to send, by node name.
                    type: object
                    additionalProperties:
                      type: string
                      enum:
                      - SpotInterruption
                      - Rebalance
                      - ScheduledChange
                      - Stopped
                      - Unhealthy
              ec2:
                description: Amazon EC2 instances. Each list of terms selects whatever any one of them matches.
                type: object
                properties:
                  clusterName:
                    description: The name of this cluster in EKS. Instances are tagged with it.
                    type: string
                    maxLength: 100
                    minLength: 1
                    x-kubernetes-validations:
                    - message: clusterName holds only letters, digits, dots, - and _
                      rule: self.matches('^[0-9A-Za-z][-A-Za-z0-9_.]*$')
                    - message: clusterName is immutable
                      rule: self == oldSelf
                  region:
                    description: By default, the controller's AWS_REGION. It cannot be changed.
                    type: string
                    maxLength: 32
                    pattern: ^[a-z]+(-[a-z]+)+-[0-9]+$
                  controlPlane:
                    description: What a node needs to join the cluster. By default, EKS is asked.
                    type: object
                    properties:
                      endpoint:
                        description: The API server's URL.
                        type: string
                        pattern: ^https://
                      certificateAuthority:
                        description: Its CA certificate, in base64.
                        type: string
                        pattern: ^[A-Za-z0-9+/]+=*$
                      serviceCIDR:
                        description: The range of Services' addresses.
                        type: string
                      version:
                        description: The Kubernetes version, such as 1.34.
                        type: string
                        pattern: ^[0-9]+\.[0-9]+$
                    required:
                    - endpoint
                    - certificateAuthority
                    - serviceCIDR
                    - version
                  role:
                    description: The nodes' IAM role. It must already be in an instance profile.
                    type: string
                    maxLength: 255
                    minLength: 1
                  instanceProfile:
                    description: The name of the nodes' instance profile, in place of role.
                    type: string
                    maxLength: 255
                    minLength: 1
                  subnetSelectorTerms:
                    description: The subnets. In each zone, the one with the most free addresses is used.
                    type: array
                    items:
                      description: Matches what meets all of its fields.
                      type: object
                      properties:
                        id:
                          description: The resource's ID.
                          type: string
                          maxLength: 255
                          minLength: 1
                        name:
                          description: A security group's name, or a subnet's Name tag. It may hold the wildcards * and ?.
                          type: string
                          maxLength: 255
                          minLength: 1
                        tags:
                          description: Tags that it must have. The value * matches any.
                          type: object
                          additionalProperties:
                            type: string
                            maxLength: 256
                          maxProperties: 20
                          minProperties: 1
                      x-kubernetes-validations:
                      - message: a term needs an id, a name or tags
                        rule: has(self.id) || has(self.name) || has(self.tags)
                    maxItems: 30
                    minItems: 1
                  securityGroupSelectorTerms:
                    description: The security groups. All that match in the subnets' VPC are attached.
                    type: array
                    items:
                      description: Matches what meets all of its fields.
                      type: object
                      properties:
                        id:
                          description: The resource's ID.
                          type: string
                          maxLength: 255
                          minLength: 1
                        name:
                          description: A security group's name, or a subnet's Name tag. It may hold the wildcards * and ?.
                          type: string
                          maxLength: 255
                          minLength: 1
                        tags:
                          description: Tags that it must have. The value * matches any.
                          type: object
                          additionalProperties:
                            type: string
                            maxLength: 256
                          maxProperties: 20
                          minProperties: 1
                      x-kubernetes-validations:
                      - message: a term needs an id, a name or tags
                        rule: has(self.id) || has(self.name) || has(self.tags)
                    maxItems: 30
                    minItems: 1
                  amiSelectorTerms:
                    description: The images. For each architecture, the newest match is used.
                    type: array
                    items:
                      description: Matches the AMIs that meet all of its fields.
                      type: object
                      properties:
                        alias:
                          description: 'EKS''s own images for the cluster''s version: al2023@latest or bottlerocket@latest,
                            or a release such as al2023@v20240807 or bottlerocket@v1.46.0.'
                          type: string
                          maxLength: 40
                          pattern: ^(al2023@(latest|v[0-9]{8})|bottlerocket@(latest|v?[0-9]{1,4}\.[0-9]{1,4}\.[0-9]{1,4}))$
                        ssmParameter:
                          description: The name or ARN of a parameter that holds an AMI's ID.
                          type: string
                          maxLength: 2048
                          minLength: 1
                        id:
                          description: The AMI's ID.
                          type: string
                          maxLength: 255
                          minLength: 1
                        name:
                          description: Its name, which may hold the wildcards * and ?.
                          type: string
                          maxLength: 255
                          minLength: 1
                        owner:
                          description: An account ID, self or amazon. With a name it defaults to self and amazon, since anyone
                            can publish an AMI.
                          type: string
                          maxLength: 255
                          minLength: 1
                        tags:
                          description: Tags that it must have. The value * matches any.
                          type: object
                          additionalProperties:
                            type: string
                            maxLength: 256
                          maxProperties: 20
                          minProperties: 1
                      x-kubernetes-validations:
                      - message: a term has either an alias, or an ssmParameter, or some of id, name and tags
                        rule: '[has(self.alias), has(self.ssmParameter), has(self.id) || has(self.name) || has(self.tags)].exists_one(set,
                          set)'
                    maxItems: 30
                    minItems: 1
                  capacityReservationSelectorTerms:
                    description: On-Demand Capacity Reservations. A pool that allows the capacity type reserved uses them
                      first.
                    type: array
                    items:
                      description: Matches the capacity reservations that meet all of its fields.
                      type: object
                      properties:
                        id:
                          description: The reservation's ID.
                          type: string
                          maxLength: 64
                          pattern: ^cr-[0-9a-z]+$
                        tags:
                          description: Tags that it must have. The value * matches any.
                          type: object
                          additionalProperties:
                            type: string
                            maxLength: 256
                          maxProperties: 20
                          minProperties: 1
                        ownerID:
                          description: The account that owns it. Another account can share a reservation with this one.
                          type: string
                          pattern: ^[0-9]{12}$
                        instanceMatchCriteria:
                          description: Whether it takes any matching instance, or only those that name it.
                          type: string
                          enum:
                          - open
                          - targeted
                      x-kubernetes-validations:
                      - message: a term needs an id, tags or instanceMatchCriteria
                        rule: has(self.id) || has(self.tags) || has(self.instanceMatchCriteria)
                    maxItems: 30
                  amiFamily:
                    description: AL2023 and Bottlerocket add the settings that join the cluster. With Custom, userData is
                      all there is. A bottlerocket alias implies Bottlerocket.
                    type: string
                    default: AL2023
                    enum:
                    - AL2023
                    - Custom
                    - Bottlerocket
                  userData:
                    description: A script, a cloud-config, a NodeConfig or a MIME archive of those, which is passed on as
                      it is. For Bottlerocket, TOML, into which the settings that join the cluster are merged.
                    type: string
                    maxLength: 16384
                  kubelet:
                    description: Settings of the kubelet, under their names in its own configuration.
                    type: object
                    properties:
                      maxPods:
                        description: By default, as many as the type's network interfaces have addresses for.
                        type: integer
                        maximum: 10000
                        minimum: 1
                      podsPerCore:
                        description: A further limit, for each vCPU.
                        type: integer
                        maximum: 10000
                        minimum: 0
                      kubeReserved:
                        description: Resources kept for Kubernetes' daemons. Each replaces EKS's default.
                        type: object
                        additionalProperties:
                          type: string
                          pattern: ^[0-9]{1,12}(\.[0-9]{1,6})?([KMGT]i|[mkMGT])?$
                      systemReserved:
                        description: Resources kept for the operating system.
                        type: object
                        additionalProperties:
                          type: string
                          pattern: ^[0-9]{1,12}(\.[0-9]{1,6})?([KMGT]i|[mkMGT])?$
                      evictionHard:
                        description: By default memory.available is 100Mi and nodefs.available is 10%.
                        type: object
                        additionalProperties:
                          type: string
                          pattern: ^([0-9]{1,12}(\.[0-9]{1,6})?([KMGT]i|[mkMGT])?|(100|[0-9]{1,2}(\.[0-9]{1,6})?)%)$
                      evictionSoft:
                        description: Thresholds that evict after a grace period.
                        type: object
                        additionalProperties:
                          type: string
                          pattern: ^([0-9]{1,12}(\.[0-9]{1,6})?([KMGT]i|[mkMGT])?|(100|[0-9]{1,2}(\.[0-9]{1,6})?)%)$
                      evictionSoftGracePeriod:
                        description: That period, for each signal.
                        type: object
                        additionalProperties:
                          type: string
                      evictionMaxPodGracePeriod:
                        description: The seconds that a pod gets to stop after a soft threshold is met.
                        type: integer
                        minimum: 0
                      clusterDNS:
                        description: The addresses of the cluster's DNS servers.
                        type: array
                        items:
                          type: string
                      cpuCFSQuota:
                        description: Whether CPU limits are enforced.
                        type: boolean
                      imageGCHighThresholdPercent:
                        description: The disk usage at which unused images are removed.
                        type: integer
                        maximum: 100
                        minimum: 0
                      imageGCLowThresholdPercent:
                        description: The disk usage at which that stops.
                        type: integer
                        maximum: 100
                        minimum: 0
                  blockDeviceMappings:
                    description: The volumes. Unless it is listed, the root device is 20Gi of encrypted gp3. Bottlerocket's
                      is 4Gi, and its data volume /dev/xvdb is 20Gi.
                    type: array
                    items:
                      description: A volume of each instance.
                      type: object
                      properties:
                        deviceName:
                          description: Such as /dev/xvda.
                          type: string
                          maxLength: 255
                          minLength: 1
                        ebs:
                          description: An EBS volume.
                          type: object
                          properties:
                            volumeSize:
                              description: Such as 100Gi. By default the snapshot's size, or else 20Gi.
                              type: string
                              pattern: ^[1-9][0-9]{0,4}(Gi|G|Ti|T)$
                            volumeType:
                              description: The volume type.
                              type: string
                              enum:
                              - gp2
                              - gp3
                              - io1
                              - io2
                              - sc1
                              - st1
                              - standard
                            encrypted:
                              description: Whether it is encrypted.
                              type: boolean
                            kmsKeyID:
                              description: The key, if not the account's default.
                              type: string
                            iops:
                              description: Provisioned operations a second.
                              type: integer
                              minimum: 1
                            throughput:
                              description: MiB a second, for gp3.
                              type: integer
                              minimum: 1
                            snapshotID:
                              description: The snapshot that it starts from.
                              type: string
                            deleteOnTermination:
                              description: Whether it goes with its instance.
                              type: boolean
                        rootVolume:
                          description: Whether pods' ephemeral storage is on it. By default that is the root device, or Bottlerocket's
                            data volume.
                          type: boolean
                      required:
                      - deviceName
                    maxItems: 50
                  instanceStorePolicy:
                    description: RAID0 puts pods' ephemeral storage on the instance's local disks.
                    type: string
                    enum:
                    - RAID0
                  metadataOptions:
                    description: The instance metadata service. It always requires tokens (IMDSv2).
                    type: object
                    properties:
                      httpPutResponseHopLimit:
                        description: At 1, only pods on the host's network can reach it.
                        type: integer
                        default: 1
                        maximum: 64
                        minimum: 1
                      httpProtocolIPv6:
                        description: Whether it also answers over IPv6.
                        type: string
                        default: disabled
                        enum:
                        - enabled
                        - disabled
                  associatePublicIPAddress:
                    description: By default, the subnet decides.
                    type: boolean
                  detailedMonitoring:
                    description: Whether CloudWatch gets metrics every minute.
                    type: boolean
                    default: false
                  tags:
                    description: Tags for new instances, volumes, network interfaces, fleets, spot requests and launch templates.
                    type: object
                    additionalProperties:
                      type: string
                    maxProperties: 40
                    x-kubernetes-validations:
                    - message: 'tags that start with servicescale.io/, karpenter.sh/node, kubernetes.io/cluster/, eks: or
                        aws: are reserved'
                      rule: self.all(key, !['servicescale.io/', 'karpenter.sh/node', 'kubernetes.io/cluster/', 'eks:', 'aws:'].exists(prefix,
                        key.startsWith(prefix)))
                  interruptionQueue:
                    description: The name of the SQS queue to which EventBridge sends interruptions and health events.
                    type: string
                    pattern: ^[A-Za-z0-9_-]{1,80}$
                required:
                - clusterName
                - subnetSelectorTerms
                - securityGroupSelectorTerms
                - amiSelectorTerms
                x-kubernetes-validations:
                - message: exactly one of role and instanceProfile must be set
                  rule: has(self.role) != has(self.instanceProfile)
                - message: an alias must be the only term of amiSelectorTerms
                  rule: size(self.amiSelectorTerms) == 1 || !self.amiSelectorTerms.exists(term, has(term.alias))
                - message: amiFamily Bottlerocket cannot boot an al2023 alias
                  rule: '!has(self.amiFamily) || self.amiFamily != ''Bottlerocket'' || !self.amiSelectorTerms.exists(term,
                    has(term.alias) && term.alias.startsWith(''al2023@''))'
                - message: region is immutable
                  rule: has(self.region) == has(oldSelf.region) && (!has(self.region) || self.region == oldSelf.region)
              clusterAPI:
                description: Cluster API MachineDeployments that carry Cluster Autoscaler's min-size and max-size annotations.
                type: object
                properties:
                  clusterName:
                    description: The name of this cluster's Cluster object.
                    type: string
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    x-kubernetes-validations:
                    - message: clusterName is immutable
                      rule: self == oldSelf
                  namespace:
                    description: Its namespace in the management cluster.
                    type: string
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    x-kubernetes-validations:
                    - message: namespace is immutable
                      rule: self == oldSelf
                  selector:
                    description: A label selector. An empty one matches everything.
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
                  adoptIntoNodePool:
                    description: A NodePool of this class. It takes over the Machines that no NodeClaim ordered, as far as
                      they are above their group's minimum size, and removes them as it does its own nodes. If absent, such
                      Machines are never removed.
                    type: string
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                required:
                - clusterName
                - namespace
              timeouts:
                description: How long each step may take before the claim is given up and its pods are planned again.
                type: object
                properties:
                  launch:
                    description: From the claim's creation until the provider has an instance.
                    type: string
                    default: 5m
                    maxLength: 32
                    pattern: ^([0-9]{1,5}(\.[0-9]+)?(ms|s|m|h))+$
                  registration:
                    description: From the launch until the Node exists.
                    type: string
                    default: 15m
                    maxLength: 32
                    pattern: ^([0-9]{1,5}(\.[0-9]+)?(ms|s|m|h))+$
                  initialization:
                    description: From then until it is ready, has lost its start-up taints and shows its extended resources.
                    type: string
                    default: 30m
                    maxLength: 32
                    pattern: ^([0-9]{1,5}(\.[0-9]+)?(ms|s|m|h))+$
                default: {}
              priceOverrides:
                description: Corrections to the provider's prices, for plans, launches and consolidation.
                type: array
                items:
                  description: What some offerings really cost, as under a savings plan or with a licence for each node.
                  type: object
                  properties:
                    requirements:
                      description: The offerings that it applies to. With none, it applies to all.
                      type: array
                      items:
                        description: One condition on the labels that an offering's node would have.
                        type: object
                        properties:
                          key:
                            description: A label of the instance type, the zone, the capacity type, or karpenter.sh/nodepool.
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
                        required:
                        - key
                        - operator
                        x-kubernetes-validations:
                        - message: the operators In and NotIn need values
                          rule: '!(self.operator in [''In'', ''NotIn'']) || (has(self.values) && size(self.values) > 0)'
                        - message: the operators Gt, Lt, Gte and Lte take exactly one whole number
                          rule: '!(self.operator in [''Gt'', ''Lt'', ''Gte'', ''Lte'']) || (has(self.values) && size(self.values)
                            == 1 && self.values[0].matches(''^[0-9]{1,18}$''))'
                      maxItems: 30
                    price:
                      description: The price for an hour, such as "0.05".
                      type: string
                      pattern: ^[0-9]{0,9}\.?[0-9]{1,12}$
                    priceAdjustment:
                      description: A change to the provider's price, such as "-28%" or "+0.10". The result is never below
                        zero.
                      type: string
                      pattern: ^[+-][0-9]{0,9}\.?[0-9]{1,12}%?$
                    weight:
                      description: Of the overrides that match an offering, only the heaviest applies, and of equal weights
                        the first.
                      type: integer
                      maximum: 10000
                      minimum: 0
                  x-kubernetes-validations:
                  - message: exactly one of price and priceAdjustment must be set
                    rule: has(self.price) != has(self.priceAdjustment)
                maxItems: 100
            x-kubernetes-validations:
            - message: 'exactly one provider must be set: sandbox, ec2, clusterAPI'
              rule: '[has(self.sandbox), has(self.ec2), has(self.clusterAPI)].exists_one(set, set)'
            - message: the provider cannot be changed; create another NodeClass
              rule: has(self.sandbox) == has(oldSelf.sandbox) && has(self.ec2) == has(oldSelf.ec2) && has(self.clusterAPI)
                == has(oldSelf.clusterAPI)
          status:
            description: What the provider has found.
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
              provider:
                description: Which provider serves it.
                type: string
              images:
                description: The images that new nodes get.
                type: array
                items:
                  type: string
              found:
                description: What the provider's selectors match.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              shortages:
                description: Recent failures to get or keep capacity.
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
              missedLaunches:
                description: Recent launches whose pods did not run. Pools back off for those pods.
                type: array
                items:
                  description: Nodes of one pool that did not run the pods that they were launched for.
                  type: object
                  properties:
                    nodePool:
                      description: The pool.
                      type: string
                    revision:
                      description: A digest of the pool's template, this class and its images. The entry ends when that changes.
                      type: string
                    pods:
                      description: The pods, as a NodeClaim's spec.pods names them, or `*` for all. The suffix `/displaced`
                        means only those that are still on a leaving node.
                      type: string
                    misses:
                      description: How many launches in a row have missed.
                      type: integer
                    nodeClaims:
                      description: The last claims that were counted.
                      type: array
                      items:
                        type: string
                    waves:
                      description: The waves of claims that were counted. A wave counts once.
                      type: array
                      items:
                        type: string
                    reason:
                      description: How the last node differed from its plan, for programs.
                      type: string
                    message:
                      description: How the last node differed from its plan, for people.
                      type: string
                    since:
                      description: When the last miss was counted.
                      type: string
                      format: date-time
                    until:
                      description: When the pool is tried again. The entry stays after that, so that a repeat is known for
                        one.
                      type: string
                      format: date-time
                  required:
                  - nodePool
                  - revision
                  - pods
                  - misses
                  - nodeClaims
                  - waves
                  - reason
                  - message
                  - since
                  - until
              observedAllocatable:
                description: Corrections to the catalog, from the nodes that have registered.
                type: array
                items:
                  description: An instance type whose nodes have more or less room than the catalog says.
                  type: object
                  properties:
                    instanceType:
                      description: The instance type.
                      type: string
                    allocatable:
                      description: 'The least that a node has reported: cpu in millicores, and memory and storage in bytes.'
                      type: object
                      additionalProperties:
                        type: integer
                    since:
                      description: When that node registered.
                      type: string
                      format: date-time
                  required:
                  - instanceType
                  - allocatable
                  - since
              capacityReservations:
                description: The capacity reservations that the selectors match.
                type: array
                items:
                  description: A capacity reservation that the class can launch in.
                  type: object
                  properties:
                    id:
                      description: Its ID.
                      type: string
                    instanceType:
                      description: Its instance type.
                      type: string
                    availabilityZone:
                      description: Its zone.
                      type: string
                    totalInstanceCount:
                      description: Its size.
                      type: integer
                    availableInstanceCount:
                      description: The part of it that no instance used, of this cluster or any other.
                      type: integer
                    checkedAt:
                      description: When the provider was asked.
                      type: string
                      format: date-time
                  required:
                  - id
                  - instanceType
                  - availabilityZone
                  - totalInstanceCount
                  - availableInstanceCount
                  - checkedAt
              catalog:
                description: The instance types on offer, for the node controllers and the failover planner.
                type: object
                properties:
                  instanceTypes:
                    description: How many there are.
                    type: integer
                  data:
                    description: 'Their sizes, labels and prices: JSON, compressed with gzip, in base64.'
                    type: string
                required:
                - instanceTypes
                - data
            default:
              observedGeneration: 0
