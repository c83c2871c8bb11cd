"""The glue to pytest: options, collection, fixtures, report rows and xdist."""

from pytest_youbencha.plugin.plain_imports import import_plainly

import_plainly()
