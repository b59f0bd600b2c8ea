# Needs the chart value controllers.schedule.enabled=true.
apiVersion: servicescale.io/v1alpha1
kind: ScaleSchedule
metadata:
  name: off-hours
spec:
  selector:
    matchLabels: {traffic: office-hours}
  timeZone: Europe/Amsterdam
  windows:
    # Friday's window closes on Monday morning.
    - {start: "0 20 * * mon-fri", end: "0 7 * * mon-fri", maxPercent: 25}
    # Pods are ready before the morning's rush.
    - {start: "30 7 * * mon-fri", end: "0 10 * * mon-fri", minPercent: 150}
