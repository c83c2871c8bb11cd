"""Programs that tests need and a contributor's machine may lack."""

import os

import pytest


def missing(reason):
    """Skip, unless every tool is supposed to be installed, as it is under `.ci/run`."""
    if os.environ.get("YB_TEST_REQUIRE_TOOLS"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
