"""The exceptions that Python has no name for."""


class BudgetError(RuntimeError):
    """A budget is spent. Nothing has changed, and the message names a budget that would do."""


class CorruptError(RuntimeError):
    """Stored bytes are damaged, missing or of another format."""


class UnavailableError(RuntimeError):
    """This machine or release lacks an I/O engine, a device or a format version."""
