"""The exceptions that Python has no name for."""


class BudgetError(RuntimeError):
    """A budget is spent. Nothing has changed, and the message names a budget that would do."""

    __module__ = "stepwell"


class CorruptError(RuntimeError):
    """Stored bytes are damaged, missing or of another format."""

    __module__ = "stepwell"


class UnavailableError(RuntimeError):
    """This machine or release lacks an I/O engine, a device or a format version."""

    __module__ = "stepwell"
