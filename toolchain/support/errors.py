class NdtcError(Exception):
    """A fault that the user can act on. Its message is one line: the cause, then what to do."""
