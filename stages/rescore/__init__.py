"""Stored iterations under another reward."""
