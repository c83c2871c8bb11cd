# No model runs here: one script plays the agent, and the judge of `yb ablate`.
# To ask a real agent the same question, add --yb-agent claude-code.
name: ablate-rules
description: Which sections of AGENTS.md earn their tokens?

repo: ../project
copy_in: {from: AGENTS.md, to: AGENTS.md}
attempts: 20

agent:
  type: command
  config:
    command: python3 "${SUITE_DIR}/scripted_agent.py"
    reports_usage: true
    prompt: Add money.total, which sums a list of amounts in cents.

evaluators:
  - name: git-diff
    config:
      assertions:
        required_paths: [splitbill/money.py, README.md]
