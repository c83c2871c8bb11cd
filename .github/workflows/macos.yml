# Only macOS can show that it accepts and holds the Seatbelt profile.
name: macOS

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  seatbelt:
    runs-on: macos-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: actions/setup-node@v6
        with:
          node-version: 22
      - name: Install the package and the agent CLIs
        run: |
          python -m venv .venv
          .venv/bin/pip install -e '.[test]'
          cd tests/clis && npm install --no-package-lock --no-audit --no-fund
      # The tests skip a back end that does not work, so this must fail in their place.
      - name: Seatbelt proves itself
        run: |
          .venv/bin/python -c "
          from pytest_youbencha.sandbox.registry import choose_backend
          assert choose_backend() == 'seatbelt'"
      - name: The examples
        run: .venv/bin/pytest example_suites
      - name: The sandbox's tests
        if: ${{ !cancelled() }}
        run: .venv/bin/pytest tests/sandbox -n auto -ra
      - name: What Seatbelt denied
        if: ${{ failure() }}
        run: |
          log show --last 30m --style compact \
            --predicate 'sender == "Sandbox" AND eventMessage CONTAINS "youbencha"' | tail -n 2000
