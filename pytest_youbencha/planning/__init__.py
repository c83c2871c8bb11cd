"""From files and options to an ordered list of trials."""
