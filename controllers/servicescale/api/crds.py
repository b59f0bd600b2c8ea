"""The CustomResourceDefinitions, generated from the models."""

from typing import Any

import yaml

from servicescale.api.federated_service import FederatedService
from servicescale.api.keys import Json
from servicescale.api.model import GROUP, VERSION, Model, build_json_schema
from servicescale.api.scale import ServiceScale
from servicescale.api.served_kinds import KINDS, Kind


def build_crds() -> list[Json]:
    return [_build_crd(kind) for kind in KINDS]


def format_yaml(manifest: Json) -> str:
    return yaml.dump(manifest, Dumper=_NoAliases, sort_keys=False, width=120, explicit_start=True)


class _NoAliases(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _build_crd(kind: Kind) -> Json:
    name = kind.model.__name__
    subresources: Json = {"status": {}}
    if kind.scale:
        subresources["scale"] = kind.scale
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": subresources,
        "additionalPrinterColumns": list(kind.columns),
        "schema": {"openAPIV3Schema": build_root_schema(kind.model)},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": {
                "kind": name,
                "listKind": f"{name}List",
                "plural": kind.plural,
                "singular": name.lower(),
                "shortNames": [kind.short_name],
            },
            "versions": [version],
        },
    }


def build_root_schema(model: type[Model]) -> Json:
    source = build_json_schema(model)
    definitions = source.pop("$defs")
    parts = source.pop("properties")
    status = _to_structural(parts["status"], definitions, checked=False)
    # Helm and Flux take an object with no status at all to be ready.
    status["default"] = {"observedGeneration": 0}
    if model is ServiceScale:
        # The status has one writer, and tracking who owns each field would double the size of every object.
        status["x-kubernetes-map-type"] = "atomic"
    spec = _to_structural(parts["spec"], definitions, checked=True)
    if model is FederatedService:
        _adapt_service_schema(spec["properties"]["service"]["properties"])
    return {
        **_to_structural(source, definitions, checked=True),
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string", "description": f"{GROUP}/{VERSION}"},
            "kind": {"type": "string", "description": model.__name__},
            "metadata": {"type": "object"},
            "spec": spec,
            "status": status,
        },
    }


def _adapt_service_schema(fields: Json) -> None:
    """A FederatedService holds a ServiceDeployment's spec. The hub sets the counts, and a failed stage rolls back."""
    del fields["replicas"]
    del fields["coverReplicas"]
    fields["onFailure"]["default"] = "Rollback"


_VALIDATION_KEYWORDS = {"x-kubernetes-validations", "default", "minimum", "maximum", "pattern", "maxLength"}


def _to_structural(schema: Json, definitions: Json, *, checked: bool) -> Json:
    """Rewrite pydantic's JSON schema as Kubernetes takes it: no references, no nulls, no titles.

    A status is not `checked`: only we write it, and that write must never be refused.
    """
    keywords = dict(schema)
    if choices := keywords.pop("anyOf", None):
        (non_null,) = (choice for choice in choices if choice.get("type") != "null")
        return _to_structural(non_null | keywords, definitions, checked=checked)
    if reference := keywords.pop("$ref", None):
        definition = definitions[reference.rpartition("/")[2]]
        return _to_structural(definition | keywords, definitions, checked=checked)
    result: Json = {}
    for keyword in sorted(keywords, key=_rank_keyword):
        value = keywords[keyword]
        if _should_omit(keyword, value, checked=checked):
            continue
        if keyword == "properties":
            result[keyword] = {name: _to_structural(part, definitions, checked=checked) for name, part in value.items()}
        elif keyword in ("items", "additionalProperties"):
            result[keyword] = _to_structural(value, definitions, checked=checked)
        elif keyword == "description":
            result[keyword] = " ".join(value.split())
        else:
            result[keyword] = value
    if result.get("type") == "array" and result.get("x-kubernetes-list-type") != "map":
        _drop_defaults(result["items"])
    return result


def _rank_keyword(keyword: str) -> int:
    """The description and the type come first, for people who read the YAML."""
    return {"description": 0, "type": 1}.get(keyword, 2)


def _should_omit(keyword: str, value: Any, *, checked: bool) -> bool:
    if keyword == "title":
        return True
    if keyword == "default" and value in (None, []):
        return True
    return keyword in _VALIDATION_KEYWORDS and not checked


def _drop_defaults(schema: Json) -> None:
    # A default inside an atomic list makes the stored list differ from the manifest, so that applying the very same
    # manifest under another field manager conflicts. The model supplies the default instead.
    for part in schema.get("properties", {}).values():
        part.pop("default", None)
        _drop_defaults(part)
