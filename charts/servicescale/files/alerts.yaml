groups:
  - name: servicescale
    rules:
      - alert: ServiceScaleDown
        expr: absent(up{job="servicescale"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No servicescale process is up, so replica counts and their HPAs are frozen.
      - alert: ServiceScaleNoLeader
        # A group whose pods are all gone has no series, so the last day's say which groups there are.
        expr: group by (controller) (last_over_time(servicescale_leader[1d])) unless on (controller) (servicescale_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Nobody leads the {{ $labels.controller }} controllers.
      - alert: ServiceScaleWatchBroken
        expr: max by (resource) (servicescale_watch_broken_seconds) > 120
        labels: {severity: warning}
        annotations:
          summary: The watch of {{ $labels.resource }} has been failing for two minutes. The log has the cause.
      - alert: ServiceScaleReconcileErrors
        expr: sum by (controller) (rate(servicescale_reconcile_duration_seconds_count{result="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Reconciles of the {{ $labels.controller }} controller keep failing.
      - alert: ServiceScaleSlowWrites
        expr: histogram_quantile(0.99, sum by (le) (rate(servicescale_intent_to_write_seconds_bucket[5m]))) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Intents take more than 10 s to reach their workloads.
      - alert: ServiceScaleNeedsAttention
        expr: max by (condition) (servicescale_services{condition=~"Stalled|Contested"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} ServiceScales are {{ $labels.condition }}. `servicescale doctor` lists them."
      - alert: ServiceScaleRolloutWedged
        expr: max(servicescale_replicasets_wedged) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Deployments cannot roll out. Each has a ReplicaSetWedged event."
      - alert: FailoverBlocked
        expr: max by (failover) (servicescale_failover_services{state="blocked"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Failover {{ $labels.failover }} has {{ $value }} blocked services. Its status.blocked says why.
      - alert: FailoverNotViable
        expr: max by (failover) (servicescale_failover_viable) == 0 and max by (failover) (servicescale_failover_phase{phase="Standby"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The raised tiers of Failover {{ $labels.failover }} may not fit. `servicescale failover plan` says why.
      - alert: FailoverLeftOn
        expr: max by (failover) (servicescale_failover_phase{phase="Standby"}) == 0
        for: 12h
        labels: {severity: warning}
        annotations:
          summary: Failover {{ $labels.failover }} has been out of Standby for 12 hours.
      - alert: MemberClusterNotReady
        expr: max by (member) (servicescale_federation_member_ready) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The hub cannot read the member {{ $labels.member }}. Its MemberCluster's condition Ready says why.
      - alert: FederatedServiceStalled
        expr: max(servicescale_federation_services{condition="Stalled"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} FederatedServices are Stalled. `servicescale status` lists them."
