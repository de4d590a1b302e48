"""The errors that reach users as a message instead of a traceback."""


class UserError(Exception):
    """Something the user can mend. The message names the file, row or key, and the remedy."""


class MismatchError(UserError):
    """The trainer does not give the samples the probabilities that the sampler did."""
