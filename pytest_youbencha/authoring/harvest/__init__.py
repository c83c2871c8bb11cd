"""Turns a repository's history into BERBench tasks."""
