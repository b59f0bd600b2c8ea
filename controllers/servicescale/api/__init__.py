"""Our kinds as pydantic models: the one source of the CRDs and the API reference.

Raw JSON from the API server or a file becomes a frozen model through `Model.parse`, and goes back through `dump`.
Nothing here does I/O. Each kind has a module: `scale`, `deployment`, `failover`, `failover_run`, `schedule`,
`nodepool`, `nodeclaim`, `nodeclass` (these three share `nodetemplate`), `vertical`, `vertical_checkpoint`,
`member_cluster` and `federated_service`. All are built from `model`, `meta`, `conditions`, `selectors` and `times`.
`crds` turns the models that `served_kinds` lists into CustomResourceDefinitions, so the docstrings of models and their
fields are what `kubectl explain` prints.

`keys`, `errors` and `wording` hold what every other package needs too: how an object is named, the errors that a user
can fix, and plurals. `flux` reads from an object's field managers what Flux's next sync will undo, and
`tracking` has the labels that GitOps tools put on what they apply.
"""
