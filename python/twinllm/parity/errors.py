"""The one error that the checker raises."""


class ParityError(Exception):
    """The comparison could not run; the message says why."""
