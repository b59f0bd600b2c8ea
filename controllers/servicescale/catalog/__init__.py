"""Instance types: what can be launched, in which zones, and at what price.

`file` parses a catalog that a user wrote, and `builtin` makes the small one that ships with the product. The node
controllers store a provider's catalog in each NodeClass's status with `published`, from which planners read it back
with the current shortages and the class's `prices` applied. `observed` corrects it by what nodes report, and
`reservations` adds the room in capacity reservations. `types` and `labels` hold what is derived from an instance type,
and the well-known node labels.
"""
