"""The Cluster API provider. Each MachineDeployment is one instance type, and a launch adds a replica to it.

`provider` implements the interface. It reads and writes the management cluster through `management`, and
`machine_deployments` gives typed views of what is read. To resolve a class, `discovery` finds its MachineDeployments,
`sampling` reads their nodes, and `templates` predicts the next node of each. To launch or terminate, `resizing` decides
the next step from a MachineDeployment's ledger and its Machines, and `provider` applies that step. `replacement`
creates a claim for a Machine with which Cluster API has replaced one of ours, and `adoption` hands a claim a Machine
that no claim ordered.
"""
