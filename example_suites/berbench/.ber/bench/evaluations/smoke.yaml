# Needs no account and no network:
#
#   pytest example_suites/berbench/.ber/bench                    # the known fixes pass
#   pytest example_suites/berbench/.ber/bench --yb-agent noop    # doing nothing fails
#
# The python3 on PATH must have pytest.
apiVersion: bench.ber.run/v1alpha1
kind: Evaluation
attempts: 2

tools:
  - tool: reference

  # With an account, compare real setups. This block is four of them:
  # - tool: claude-code
  #   model: [sonnet-5, opus-5]
  #   effort: [medium, high]
