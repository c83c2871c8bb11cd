"""Making tasks and testing them before anyone pays: harvest, validation, lint and audit."""
