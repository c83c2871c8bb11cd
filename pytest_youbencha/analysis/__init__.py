"""What the records of a run mean: statistics, comparisons, gates and stopping early."""
