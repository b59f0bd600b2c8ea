"""The life of a NodeClaim, from its creation until its instance and its Node are gone.

`controller` takes each claim through `launch` (the provider starts one of the claim's `choices`), `registration` (the
Node gets the claim's labels and taints, and a cordon) and initialization. A step that times out deletes the claim,
and backs its pool off. Every removal of a node deletes its claim, and so ends in `termination`.

Two more controllers delete claims: `interruption` on a provider's notice, and `garbage_collection` when the instance
has gone. The latter also terminates instances that have no claim. `adoption` creates claims for nodes that exist
already, and `release` hands those nodes back when their pool is deleted. `reasons` lists what they all report.
"""
