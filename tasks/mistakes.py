"""The errors that a user can mend. They are shown without a traceback, and never retried."""

from ..metrics.errors import MetricError
from ..models.errors import ModelError
from ..storage.errors import DataError

MISTAKES = (DataError, ModelError, MetricError)
