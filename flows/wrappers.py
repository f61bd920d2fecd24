"""How our functions become Prefect's flows and tasks."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, cast

from prefect import Flow, flow, runtime, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Cancelled

from ..tasks.build.step import Report
from .logs import EXPLAINED, tidy_logs, worded
from .outcome import Outcome, conclude
from .progress import Reporter
from .registry import dataset_label
from .retries import DELAYS, may_pass


class StoppedError(Exception):
    """A task gave up because its run is ending."""


class Result[Value]:
    """Prefect draws an edge where a task is given what another returned. It walks through anything but a box."""

    def __init__(self, value: Value) -> None:
        self.value = value


def as_flow[**Parameters, Value](
    name: str, action: Callable[[dict[str, Any]], str]
) -> Callable[[Callable[Parameters, Outcome[Value]]], Flow[Parameters, Value]]:
    """A flow that returns its outcome's value. A run is named for its `action`, which is given the parameters."""

    def title() -> str:
        return f"{action(runtime.flow_run.parameters).strip()} ({dataset_label()})"

    def decorate(function: Callable[Parameters, Outcome[Value]]) -> Flow[Parameters, Value]:
        @wraps(function)
        def run(*arguments: Parameters.args, **options: Parameters.kwargs) -> Any:
            try:
                outcome = function(*arguments, **options)
            except EXPLAINED as error:
                outcome = Outcome(None, errors=[error])
            return conclude(outcome, title())

        return flow(name=name, flow_run_name=title, persist_result=False)(run)

    tidy_logs()
    return decorate


def as_task[Value](
    name: str, work: Callable[[Report], Value], after: Iterable[Result], subject: str = ""
) -> Result[Value]:
    """Does the work in this thread, as a node of the run's graph with an edge from each of `after`."""
    title = " ".join(filter(None, (name, subject, f"({dataset_label()})")))

    # The store decides what is done already, so Prefect neither hashes arguments nor keeps results.
    @task(
        name=name,
        task_run_name=lambda: title,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(DELAYS),
        retry_delay_seconds=cast(list[float], DELAYS),
        retry_condition_fn=lambda task, task_run, state: may_pass(state.data),
    )
    def run(after: list[Result]) -> Any:
        try:
            return Result(work(Reporter()))
        except StoppedError:
            return Cancelled(message="The run ended before this did.")
        except EXPLAINED as error:
            if (message := worded(str(error))) != str(error):
                error.args = (message,)
            raise

    return run(list(after))
