"""The errors that a user can cause and cure."""


class DataError(ValueError):
    """Input that cannot be used. The message names the cause, the place and the cure."""


class FitError(RuntimeError):
    """Training could not produce a usable model."""
