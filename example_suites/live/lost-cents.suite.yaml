# This calls a real agent, and costs money. It runs only when it is asked for:
#   pytest example_suites/live --yb-agent codex
name: lost-cents-live
description: The task of ../lost-cents for a real agent, graded by the hidden tests.
tags: [live, bugfix]

repo: ../project
expected_source: patch
expected: ../lost-cents/reference.patch
timeout: 10m

agent:
  type: claude-code
  config:
    prompt_file: ../lost-cents/prompt.md

evaluators:
  - name: tests
    config:
      command: python3 -m pytest -q
      tests_patch: ../lost-cents/hidden-tests.patch
  - name: git-diff
    config:
      assertions:
        max_files_changed: 3
