apiVersion: bench.ber.run/v1alpha1
kind: Project

defaults:
  cell_timeout: 5m
