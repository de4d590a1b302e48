"""Scoring a policy on the eval sets."""
