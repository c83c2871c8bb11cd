"""Files that are copied beside the tests, to get results from the project's own test runner.

They run on the project's Python (3.6 or newer), Node (14 or newer) or `sh`. The first runner to
start takes `YB_TESTS_REPORTS` out of its environment, so that its workers and any runner that
the tests start report nothing.
"""
