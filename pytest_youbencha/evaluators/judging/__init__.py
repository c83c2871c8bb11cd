"""The parts of the `agentic-judge` evaluator."""
