apiVersion: bench.ber.run/v1alpha1
kind: Task

source:
  # A plain folder keeps this example readable. A harvested task has a base_commit.
  remote: ../../../../project

prompt: prompt.md

verify:
  network: false
  protected_paths: [tests/]
  tests_patch: tests.patch
  command: python3 -m pytest -q tests

reference_patch: reference.patch

validation:
  at: 2026-12-25T07:35:24Z
  fingerprint: yb1:none:7f92e39b8d59888796288f6370099f9c07e2961ee3b0c442f7d07ea3
  base_failed: true
  reference_passed: true
