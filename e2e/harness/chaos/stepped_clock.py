"""Runs `servicescale` with a wall clock that is ahead by the seconds in a file. The file may change at any time."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

OFFSET_FILE_VARIABLE = "SERVICESCALE_E2E_CLOCK_OFFSET_FILE"


def main():
    from servicescale.api import times
    from servicescale.cli import main as cli

    offset_file = Path(os.environ[OFFSET_FILE_VARIABLE])
    times.now = lambda: datetime.now(UTC) + timedelta(seconds=int(offset_file.read_text()))
    cli.main()


if __name__ == "__main__":
    main()
