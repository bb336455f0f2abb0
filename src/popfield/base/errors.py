"""The errors that a user can cause and cure."""


class DataError(ValueError):
    """Input that cannot be used. The message names the cause, the place and the cure."""


class FitError(RuntimeError):
    """Training could not produce a usable model."""


class FitWarning(UserWarning):
    """A model was fitted, but not all of it can be trusted. The message says which part."""
