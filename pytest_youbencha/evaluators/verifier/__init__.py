"""The parts of the `tests` and `own-tests` evaluators."""
