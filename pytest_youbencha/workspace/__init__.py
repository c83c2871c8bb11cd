"""Git and the run folder."""
