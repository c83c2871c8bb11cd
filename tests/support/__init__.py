"""Servers, repositories and other parts that tests share."""
