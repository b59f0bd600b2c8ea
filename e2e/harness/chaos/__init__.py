"""Random work and random faults at once, and what must hold afterwards.

`run` takes the steps. `fleet` has the services and the work of their owners, `faults` what goes wrong meanwhile, and
`backup` the loss and the restore of every object. `checks` and the observer judge the result.
"""
