"""Converting other autoscalers' manifests to ours. It needs no cluster.

`converters` reads the files and picks a converter by kind: `nodepool`, `ec2nodeclass` or `verticalpodautoscaler`.
A converter edits a copy of the spec in a `conversion.Conversion`, which then drops the fields that our CRD lacks,
with a warning for each, and validates the result. `aws_labels` warns of what any manifest asks of a node in vain,
and `nodeoverlay` adds prices to the converted NodeClasses. `autoscaler_settings` and `capacitybuffer` add to the pools.
"""
