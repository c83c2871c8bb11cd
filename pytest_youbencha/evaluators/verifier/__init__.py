"""The parts of the `tests` evaluator."""
