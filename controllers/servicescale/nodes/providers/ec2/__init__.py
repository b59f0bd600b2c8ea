"""The EC2 provider, which launches each claim as an instant fleet of one instance.

`provider` implements the interface, and keeps a `region` for each region in use.

To resolve a class, `discovery` finds its subnets, security groups and images, `reservations` its capacity reservations,
and `pricing` the region's instance types. `instance_types` and `labels` describe each type, and `offerings` keeps those
that the class can launch. `permissions` tries the writes as dry runs.

To launch, `launcher` has `userdata` (with `bottlerocket` and `toml`) and `templates` prepare launch templates, and
sends the request that `fleet` builds. `ownership` defines the tags by which instances are found again and checked for
drift. `instances` describes and terminates them through `batching`, and `events` reads interruptions from SQS.

Every call goes through `client`. Only that module needs the `aws` extra, and only once it makes a call.
"""
