"""The steps that the pipeline is made of."""
