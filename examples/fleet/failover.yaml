# The policy of docs/from-2x-to-1.3x.md. Tier 2 is in no rule, so it keeps its count.
apiVersion: servicescale.io/v1alpha1
kind: Failover
metadata:
  name: east
spec:
  scaleUp:
    - {tiers: [0, 1], percent: 200, of: Peak}
  shed:
    - {tiers: [4, 5], keepPercent: 0}
    - {tiers: [3], keepPercent: 25}
  viability: {at: Peak}
  objectives:
    - {tiers: [0, 1], readyWithin: 5m}
  failback: {stepPercent: 100}
