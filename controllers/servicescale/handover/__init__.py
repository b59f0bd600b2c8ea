"""Putting one workload under a ServiceScale. The command `adopt` and the controller group `adoption` share these rules.

`related` reads the ServiceScales, `scalers`, Rollouts and Canaries around a workload. `gitops` and `applied` say which
tool will write an object or a field again. From those, `adoption_plan` decides, with no I/O, what the workload needs,
or why it is skipped. `writes` carries a plan out, and `annotations` are what a handover leaves on the objects.
"""
