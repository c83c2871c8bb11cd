"""One view of a run and of a trial, and the forms in which they are shown."""
