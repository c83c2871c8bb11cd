"""The only code that knows pytest: options, collection, fixtures, report rows and xdist."""
