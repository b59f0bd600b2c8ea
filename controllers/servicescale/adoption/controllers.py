"""The controllers of `run --controllers adoption`."""

from typing import Any

from servicescale.adoption.controller import AdoptionController
from servicescale.adoption.scope import AdoptionScope
from servicescale.runtime.controller import Context, Controller


def build_controllers(context: Context, scope: AdoptionScope) -> list[Controller[Any]]:
    return [AdoptionController(context, scope)]
