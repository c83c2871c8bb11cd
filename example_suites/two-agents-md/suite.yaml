# No model runs here: the agent is a script that does what AGENTS.md tells it.
# To ask a real agent the same question, add --yb-agent claude-code.
name: two-agents-md
description: Does a rule in AGENTS.md get the agent to document what it adds?

repo: ../project
attempts: 6
# The control is expected to fail, and that should not make pytest red.
min_pass_rate: 0

agent:
  type: command
  config:
    command: python3 "${SUITE_DIR}/scripted_agent.py"
    prompt: Add money.total, which sums a list of amounts in cents.

variants:
  vague:
    copy_in: {from: vague.md, to: AGENTS.md}
  specific:
    copy_in: {from: specific.md, to: AGENTS.md}

evaluators:
  - name: git-diff
    config:
      assertions:
        required_paths: [splitbill/money.py, README.md]
