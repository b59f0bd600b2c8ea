"""The controllers of `run --controllers schedule`."""

from typing import Any

from servicescale.runtime.controller import Context, Controller
from servicescale.schedule.controller import ScheduleController
from servicescale.schedule.intent_controller import ScheduledIntentController
from servicescale.schedule.state import ScheduleState


def build_controllers(context: Context) -> list[Controller[Any]]:
    state = ScheduleState(context.caches)
    return [ScheduledIntentController(context, state), ScheduleController(context, state)]
