# No model runs here: a script judges the change that was recorded for ../weighted-shares.
name: scripted-judge
description: A judge scores what no test can.

repo: ../project

agent:
  type: replay
  config:
    prompt: Let an expense give someone several shares. Add a test, and update the README.
    patch: ../weighted-shares/recorded.patch

evaluators:
  # For a model as the judge, set the type to claude-code or the like, and remove command and args.
  - name: agentic-judge-scripted
    config:
      type: command
      command: python3
      args: [judge.py]
      assertions:
        documented: The README describes the new syntax.
        tested: The change adds a test of the new syntax.
