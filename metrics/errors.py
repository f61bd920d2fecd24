class MetricError(Exception):
    """A metric cannot run, or its input is wrong. The message names the cause and the remedy."""
