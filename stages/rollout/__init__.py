"""Sampling groups of responses from a policy."""
