"""The controller processes of a chaos run, each with a clock of its own."""

from e2e.harness.chaos import stepped_clock
from e2e.harness.operator import GROUPS


class SteppedControllers:
    def __init__(self, operator, directory):
        self._operator = operator
        self._directory = directory
        for group in GROUPS:
            self.set_clock(group, 0)

    def get_proxy(self, group):
        return self._operator[group].proxy

    def set_clock(self, group, seconds_ahead):
        draft = self._directory / "draft"
        draft.write_text(str(seconds_ahead))
        draft.replace(self._directory / group)

    def crash(self, group):
        """Kill the group's process, if it runs, and start another."""
        environment = {stepped_clock.OFFSET_FILE_VARIABLE: str(self._directory / group)}
        self._operator.crash(group, env=environment, program=("-P", stepped_clock.__file__))

    def kill_all(self):
        for group in GROUPS:
            self._operator[group].kill()

    def crash_all(self):
        for group in GROUPS:
            self.crash(group)

    def wait_started(self):
        for group in GROUPS:
            self._operator[group].get("/healthz")

    def count_skipped_objects(self):
        return sum(self._operator[group].metric("servicescale_objects_skipped") for group in GROUPS)
