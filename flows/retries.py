"""The options that every task shares."""

from typing import Any

from prefect.cache_policies import NO_CACHE

from ..tasks.mistakes import MISTAKES


def _may_pass(task: Any, task_run: Any, state: Any) -> bool:
    """A user's mistake will fail the same way again, and a dropped connection may not."""
    return not isinstance(state.data, MISTAKES)


# The store decides what is done already, so Prefect neither hashes arguments nor keeps results.
TASK_OPTIONS: dict[str, Any] = {
    "cache_policy": NO_CACHE,
    "persist_result": False,
    "retries": 2,
    "retry_delay_seconds": [1, 10],
    "retry_condition_fn": _may_pass,
}
