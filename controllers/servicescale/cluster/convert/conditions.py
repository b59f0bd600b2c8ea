"""The condition Ready of a pod or a node. An object without it shows neither that it is ready nor unready."""

from servicescale.manifests.fields import Fields


def find_ready_condition(status: Fields) -> Fields | None:
    """Return the condition, if it says that the object is ready."""
    return next(filter(_is_true, _list_ready_conditions(status)), None)


def shows_unready(status: Fields) -> bool:
    return not all(map(_is_true, _list_ready_conditions(status)))


def _list_ready_conditions(status: Fields) -> list[Fields]:
    return [condition for condition in status.items("conditions") if condition.string("type") == "Ready"]


def _is_true(condition: Fields) -> bool:
    # YAML reads True without quotes as a boolean.
    return str(condition.raw.get("status")) == "True"
