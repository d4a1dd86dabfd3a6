"""The exception for invalid input."""


class InputError(ValueError):
    """Invalid data or parameters. The message names the cause."""
