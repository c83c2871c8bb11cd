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
  # An editable install of the plugin is not visible in a sandbox, and these tests do not use it.
  command: python3 -m pytest -q -p no:youbencha tests

reference_patch: reference.patch

validation:
  at: 2026-12-25T07:55:36Z
  fingerprint: yb1:bubblewrap:7f92e39b8d598887d6455b7770099f9c07e2961ee3b0c442f7d07ea3
  base_failed: true
  reference_passed: true
