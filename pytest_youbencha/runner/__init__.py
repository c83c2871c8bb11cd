"""One trial, in four stages with a module each: prepare, act, check and finish.

Each takes the `TrialRun` and adds to it. A stage that fails leaves its error there, and the later
ones do nothing, but `finish` always runs. Calling a stage again does nothing.
"""
