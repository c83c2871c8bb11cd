"""What the records of a run mean: comparisons, gates, and when a run may stop early."""
