"""The judge of `yb ablate`, which says whether an attempt followed each rule."""
