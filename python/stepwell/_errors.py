"""The exceptions that Python has no name for."""


class BudgetError(RuntimeError):
    """A budget is spent. The table or tensor is unchanged; the message names a budget to use."""


class CorruptError(RuntimeError):
    """Stored bytes are damaged, missing or of another format."""


class UnavailableError(RuntimeError):
    """This machine or release lacks an I/O engine, a device or a format version."""
