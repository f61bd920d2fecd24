class ModelError(Exception):
    """A model cannot load or run as asked. The message names the cause and the remedy."""
