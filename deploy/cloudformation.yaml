AWSTemplateFormatVersion: "2010-09-09"
Description: The role, the interruption queue and its rules for servicescale's node controllers in one EKS cluster.

Parameters:
  ClusterName:
    Type: String
    Description: The EKS cluster, as in a NodeClass's clusterName.
    AllowedPattern: "[0-9A-Za-z][-A-Za-z0-9_]*"
    # The queue's name adds 14 characters, and SQS allows 80.
    MaxLength: 66
  NodeRoleArn:
    Type: String
    Description: The ARN of the nodes' IAM role, which must be in an instance profile.
    AllowedPattern: "arn:[a-z-]+:iam::[0-9]{12}:role/.+"

Resources:
  ControllerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          # EKS Pod Identity.
          - Effect: Allow
            Principal:
              Service: pods.eks.amazonaws.com
            Action: [sts:AssumeRole, sts:TagSession]
      ManagedPolicyArns:
        - !Ref ControllerPolicy

  ControllerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: Read
            Effect: Allow
            Action:
              - ec2:DescribeCapacityReservations
              - ec2:DescribeImages
              - ec2:DescribeInstances
              - ec2:DescribeInstanceTypeOfferings
              - ec2:DescribeInstanceTypes
              - ec2:DescribeLaunchTemplates
              - ec2:DescribeSecurityGroups
              - ec2:DescribeSpotPriceHistory
              - ec2:DescribeSubnets
              - pricing:GetProducts
            Resource: "*"
          - Sid: LaunchWithExistingResources
            Effect: Allow
            Action: [ec2:CreateFleet, ec2:RunInstances]
            Resource:
              - !Sub "arn:${AWS::Partition}:ec2:${AWS::Region}::image/*"
              - !Sub "arn:${AWS::Partition}:ec2:${AWS::Region}::snapshot/*"
              - !Sub "arn:${AWS::Partition}:ec2:${AWS::Region}:*:capacity-reservation/*"
              - !Sub "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*"
              - !Sub "arn:${AWS::Partition}:ec2:${AWS::Region}:*:spot-instances-request/*"
              - !Sub "arn:${AWS::Partition}:ec2:${AWS::Region}:*:subnet/*"
          - Sid: UseOwnTemplates
            Effect: Allow
            Action: [ec2:CreateFleet, ec2:RunInstances, ec2:DeleteLaunchTemplate]
            Resource:
              - !Sub "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:launch-template/*"
            Condition:
              StringEquals:
                aws:ResourceTag/servicescale.io/cluster: !Ref ClusterName
          - Sid: CreateWithClusterTag
            Effect: Allow
            Action: [ec2:CreateFleet, ec2:RunInstances, ec2:CreateLaunchTemplate]
            Resource:
              - !Sub "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:fleet/*"
              - !Sub "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*"
              - !Sub "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:launch-template/*"
              - !Sub "arn:${AWS::Partition}:ec2:${AWS::Region}:*:network-interface/*"
              - !Sub "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:volume/*"
            Condition:
              StringEquals:
                aws:RequestTag/servicescale.io/cluster: !Ref ClusterName
          - Sid: TagAtCreation
            Effect: Allow
            Action: [ec2:CreateTags]
            Resource:
              - !Sub "arn:${AWS::Partition}:ec2:${AWS::Region}:*:*/*"
            Condition:
              StringEquals:
                aws:RequestTag/servicescale.io/cluster: !Ref ClusterName
                ec2:CreateAction: [CreateFleet, RunInstances, CreateLaunchTemplate]
          - Sid: TerminateOwnInstances
            Effect: Allow
            Action: [ec2:TerminateInstances]
            Resource:
              - !Sub "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*"
            Condition:
              StringEquals:
                aws:ResourceTag/servicescale.io/cluster: !Ref ClusterName
          - Sid: PassNodeRole
            Effect: Allow
            Action: [iam:PassRole]
            Resource: !Ref NodeRoleArn
            Condition:
              StringEquals:
                iam:PassedToService: [ec2.amazonaws.com, ec2.amazonaws.com.cn]
          - Sid: FindInstanceProfile
            Effect: Allow
            Action: [iam:ListInstanceProfilesForRole]
            Resource: !Ref NodeRoleArn
          - Sid: FindControlPlane
            Effect: Allow
            Action: [eks:DescribeCluster]
            Resource: !Sub "arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}"
          - Sid: FindImages
            Effect: Allow
            Action: [ssm:GetParameters]
            Resource:
              - !Sub "arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/eks/*"
              - !Sub "arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/bottlerocket/*"
          - Sid: ReadInterruptions
            Effect: Allow
            Action: [sqs:GetQueueUrl, sqs:ReceiveMessage, sqs:DeleteMessage]
            Resource: !GetAtt InterruptionQueue.Arn

  InterruptionQueue:
    Type: AWS::SQS::Queue
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      QueueName: !Sub "${ClusterName}-interruptions"
      # A scheduled change is announced days ahead, and should outlast an outage of the controllers.
      MessageRetentionPeriod: 86400
      SqsManagedSseEnabled: true

  InterruptionQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues:
        - !Ref InterruptionQueue
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # A message can have a node replaced, so only these rules may send one.
          - Sid: AcceptRules
            Effect: Allow
            Principal:
              Service: events.amazonaws.com
            Action: sqs:SendMessage
            Resource: !GetAtt InterruptionQueue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn:
                  - !GetAtt SpotInterruptionRule.Arn
                  - !GetAtt RebalanceRule.Arn
                  - !GetAtt StateChangeRule.Arn
                  - !GetAtt ScheduledChangeRule.Arn
          - Sid: RequireTls
            Effect: Deny
            Principal: "*"
            Action: sqs:*
            Resource: !GetAtt InterruptionQueue.Arn
            Condition:
              Bool:
                aws:SecureTransport: "false"

  SpotInterruptionRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Spot Instance Interruption Warning]
      Targets:
        - Id: queue
          Arn: !GetAtt InterruptionQueue.Arn

  RebalanceRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Instance Rebalance Recommendation]
      Targets:
        - Id: queue
          Arn: !GetAtt InterruptionQueue.Arn

  StateChangeRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Instance State-change Notification]
        detail:
          state: [stopping, stopped, shutting-down, terminated]
      Targets:
        - Id: queue
          Arn: !GetAtt InterruptionQueue.Arn

  ScheduledChangeRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.health]
        detail-type: [AWS Health Event]
        detail:
          service: [EC2]
          eventTypeCategory: [scheduledChange]
      Targets:
        - Id: queue
          Arn: !GetAtt InterruptionQueue.Arn

Outputs:
  ControllerRoleArn:
    Description: For the Pod Identity association of the ServiceAccount servicescale-nodes.
    Value: !GetAtt ControllerRole.Arn
  ControllerPolicyArn:
    Description: For a role of your own, as with IAM roles for service accounts.
    Value: !Ref ControllerPolicy
  InterruptionQueueName:
    Description: For a NodeClass's interruptionQueue.
    Value: !GetAtt InterruptionQueue.QueueName
