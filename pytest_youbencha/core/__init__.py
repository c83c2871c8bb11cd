"""What every other part stands on: the plan, errors, the config base, wording, files, secrets."""
