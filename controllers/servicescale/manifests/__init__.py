"""Reads the files that users give to a command, and reports a mistake with its file, object and field.

`text` turns a file or stdin into text, within a size limit. `source` parses that text as JSON, or as YAML with
`yaml_loader`, within the `limits`. `reader` walks folders and opens Lists, and returns one `Manifest` for each
Kubernetes object whose kind passes `spelling`. Callers then read an object through `fields`, which checks each value's
type and remembers its path. `unknown_fields` checks an object of one of our kinds against its schema.
"""
