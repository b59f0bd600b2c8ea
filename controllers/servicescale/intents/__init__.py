"""The rules about intents that every controller and command shares.

A writer puts its intent on a ServiceScale, or withdraws it, through `writer`. `governance` says which ServiceScale sets
a workload's count when several target it. `resolution` drops that ServiceScale's expired intents and resolves the rest
into one count. `autoscaled` reads the count of an HPA that writes no intent, and `schedules` says how a ScaleSchedule's
intents give way to a Failover. Only `writer` does I/O.
"""
