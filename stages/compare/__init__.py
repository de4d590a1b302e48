"""Variants of a run, and whether their results differ."""
