class DataError(Exception):
    """A source, store or setting cannot be used as asked. The message names the cause and the remedy."""
