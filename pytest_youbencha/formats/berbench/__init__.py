"""The BERBench documents under `.ber/bench`."""
