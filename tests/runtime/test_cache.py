from servicescale.api.keys import Key
from servicescale.runtime.cache import ObjectCache
from servicescale.runtime.resources import DEPLOYMENTS

KEY = Key("shop", "web")


def build_object(version):
    return {"metadata": {"namespace": "shop", "name": "web", "resourceVersion": str(version)}}


def test_the_event_that_repeats_a_reply_is_not_parsed_again():
    parsed_versions = []

    def parse(raw):
        parsed_versions.append(raw["metadata"]["resourceVersion"])
        return raw["metadata"]["resourceVersion"]

    cache = ObjectCache(DEPLOYMENTS, parse)
    cache.on_listed({}, 1)
    cache.observe(build_object(3))
    for version in (2, 3, 4):
        cache.on_changed(KEY, version, build_object(version))
    assert parsed_versions == ["3", "4"]
    assert cache.get(KEY) == "4"
