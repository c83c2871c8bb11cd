# This calls a real agent and a real judge, and costs money. It runs only when it is asked for:
#   pytest example_suites/live --yb-attempts 3 -n 3
name: weighted-shares-live
description: The task of ../weighted-shares for a real agent, with a model as the judge.
tags: [live, feature]

repo: ../project
timeout: 15m

agent:
  type: claude-code
  config:
    prompt: |
      Let an expense give someone several shares: `ana ben*2` means that ben pays two thirds.
      Add a test, and describe the syntax in the README.

evaluators:
  - name: tests
    config:
      command: python3 -m pytest -q
      tests_patch: ../weighted-shares/hidden-tests.patch
  - name: agentic-judge
    config:
      assertions:
        documented: The README describes the new syntax.
        tested: The change adds a test of the new syntax.
