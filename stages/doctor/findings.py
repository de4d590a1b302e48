"""How a check ends. It returns what it saw, or raises one of these two."""

from rlvr.stages.errors import UserError


class Fault(UserError):
    """With its remedy."""


class NotTried(Exception):
    """With the reason."""
