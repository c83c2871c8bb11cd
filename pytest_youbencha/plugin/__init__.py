"""The glue to pytest: options, collection, fixtures, report rows and xdist."""
