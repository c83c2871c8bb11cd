"""Runs one trial. `pipeline` calls its stages: `prepare`, `act`, `check` and `finish`."""
