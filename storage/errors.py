class DataError(Exception):
    """A source, store or setting cannot be used as asked. The message names the cause and the remedy."""


class UnreachableError(ConnectionError):
    """An object store did not answer, or refused. That says nothing of its files, and is worth another try."""
