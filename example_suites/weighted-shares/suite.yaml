# No model runs here: the replay agent applies a recorded change, written for this example.
name: weighted-shares
description: A feature, with a hook before and after it.
tags: [feature]

repo: ../project

pre_execution:
  # What a hook leaves in the checkout is part of the starting tree, and not of the change.
  - name: script
    config:
      command: printf 'ana,90.00,ana ben*2\n' > sample.csv

agent:
  type: replay
  config:
    prompt: |
      Let an expense give someone several shares: `ana ben*2` means that ben pays two thirds.
      sample.csv has an example. Add a test, and describe the syntax in the README.
    patch: recorded.patch
    message: An expense may now name someone as `ben*2`. I added a test and a README section.

evaluators:
  - name: tests
    config:
      command: python3 -m pytest -q
      tests_patch: hidden-tests.patch

  - name: git-diff
    config:
      assertions:
        max_files_changed: 4

post_evaluation:
  - name: database
    config:
      output_path: .youbencha-workspace/history.jsonl
      include_full_bundle: false
