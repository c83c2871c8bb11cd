"""Makes ordinary tasks of SWE-bench records."""
