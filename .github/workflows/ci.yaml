name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  # `.ci/run COMMAND` installs what the tests need, and then runs the command.
  check:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - {name: lint, command: make lint, python: "3.11", minutes: 10}
          - {name: unit, command: uv run pytest tests, python: "3.11", minutes: 15}
          - {name: e2e, command: make e2e, python: "3.11", minutes: 45}
          - {name: kind, command: uv run pytest e2e --backend kind, python: "3.13", minutes: 60}
    runs-on: ubuntu-24.04
    timeout-minutes: ${{ matrix.minutes }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/cache@v4
        with:
          path: ~/.cache/servicescale
          key: programs-${{ matrix.name }}-${{ hashFiles('controllers/servicescale/sandbox/programs.py') }}
      - run: .ci/run ${{ matrix.command }}
