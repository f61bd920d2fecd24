"""What a run's log holds: capmill's own lines, and Prefect's where they add something."""

import logging
import re

from prefect.context import FlowRunContext, TaskRunContext
from prefect.exceptions import ParameterTypeError
from prefect.logging.handlers import APILogHandler

from ..tasks.mistakes import MISTAKES
from .remedies import for_deployment

# Failures that a line explains: a user's mistake, a full disk, an object store that does not answer.
EXPLAINED = (*MISTAKES, OSError)
# The graph shows these, and a failed run logs its reason itself.
_SHOWN_ELSEWHERE = ("Finished in state", "Beginning flow run")
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def worded(message: str) -> str:
    """With its remedies as the reader of this run can apply them."""
    flow, task = FlowRunContext.get(), TaskRunContext.get()
    if flow is None or flow.flow_run is None or flow.flow_run.deployment_id is None:
        return message
    # The terminal of `capmill serve`, or of a worker, shows it too, and would obey the codes in a file's name.
    message = _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", message)
    return for_deployment(message, while_training=task is not None and task.task.name in ("train", "evaluate"))


class _ToRun(APILogHandler):
    def emit(self, record: logging.LogRecord) -> None:
        if FlowRunContext.get():
            record.msg = worded(record.getMessage())  # for the handlers after this one too
            record.args = None
            super().emit(record)


def _adds_something(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    message = str(record.msg)
    # To a task, cancelling looks like a crash. The run says which of the two it was.
    is_task_ending = record.name == "prefect.task_runs" and message.startswith("Crash detected")
    is_explained = isinstance(error, (*EXPLAINED, ParameterTypeError))
    return not (is_explained or is_task_ending or message.startswith(_SHOWN_ELSEWHERE))


def tidy_logs() -> None:
    """It lasts as long as the process, since Prefect logs a run's failure again after the flow has returned."""
    ours = logging.getLogger("capmill")
    if not any(isinstance(handler, APILogHandler) for handler in ours.handlers):
        ours.addHandler(_ToRun())
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_adds_something)
