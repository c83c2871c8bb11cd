# One of four tasks for `yb suggest`. No model runs here: the agent is a script.
name: add-total
repo: ../project
copy_in: {from: AGENTS.md, to: AGENTS.md}

agent:
  type: command
  config:
    command: python3 "${SUITE_DIR}/scripted_agent.py"
    prompt: Add money.total, which sums a list of amounts with sum().

evaluators:
  - name: git-diff
    config:
      assertions:
        required_paths: [splitbill/money.py, README.md]
