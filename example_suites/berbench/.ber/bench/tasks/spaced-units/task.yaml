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
  at: 2026-12-25T07:55:37Z
  fingerprint: yb1:bubblewrap:7f92e39b55474294d6455b772f6975a8c11c943ee3b0c442fc7ec973
  base_failed: true
  reference_passed: true
