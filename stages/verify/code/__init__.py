"""Grading of model-written programs."""
