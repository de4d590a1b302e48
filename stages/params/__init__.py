"""Typed settings and the table of algorithms."""
