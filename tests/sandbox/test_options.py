import pytest

from servicescale.api.errors import InputError
from servicescale.sandbox.options import Options


@pytest.mark.parametrize("fields", [{"nodes": -1}, {"nodes": 10**6}, {"node_cpu": 0}, {"node_cpu": float("nan")}])
def test_impossible_sizes_are_refused(fields):
    with pytest.raises(InputError, match="must be from"):
        Options(**fields)


@pytest.mark.parametrize("name", ["", "two words", "prod-*", "-a", "east\n", "a" * 254])
def test_a_name_that_context_could_not_take_is_refused(name):
    with pytest.raises(InputError, match="name must be"):
        Options(name=name)
