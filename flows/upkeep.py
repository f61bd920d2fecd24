"""Keeping a store's models trained: what follows a deployment's build, and the `keep-trained` flow."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.deployments import run_deployment

from ..storage.runs import Run
from ..storage.store import Store
from ..tasks.build.dataset import Dataset
from ..tasks.runs.evaluations import stored_evaluation
from ..tasks.runs.intent import TrainRequest, check_names, intend
from ..tasks.runs.needs import missing_stages
from ..tasks.runs.retraining import run_to_keep, stages_to_build
from . import form
from .outcome import Outcome
from .registry import Defaults, dataset_label, defaults, is_scheduled
from .report import keep_reported
from .train import build_missing, fit, has_split, score_own
from .wrappers import Result, as_flow

log = logging.getLogger(__name__)


@as_flow("keep-trained", lambda parameters: "keep trained")
def keep_trained(
    store: form.Store = "",
    models: form.Models = None,
    preset: form.Preset = None,
    settings: form.TrainSettings = None,
    retrain_share: form.RetrainShare = None,
) -> Outcome[None]:
    """Sees that each model has a finished run for the store's data, evaluated on val, and writes the report."""
    usual = defaults()
    outcome = Outcome(None, idle=True)
    Upkeep.of(Store.at(usual.store(store)), usual, models, preset, settings, retrain_share).run(outcome, [])
    return outcome


@dataclass(frozen=True)
class Upkeep:
    store: Store
    requests: list[TrainRequest]
    fields: dict[str, Any]  # that would ask `keep-trained` for the same
    retrain_share: float

    @classmethod
    def of(
        cls,
        store: Store,
        usual: Defaults,
        models: list[str] | None = None,
        preset: str | None = None,
        settings: dict[str, Any] | None = None,
        retrain_share: float | None = None,
    ) -> Self:
        """From the form's fields, and from capmill.toml where those are empty."""
        dataset = usual.dataset
        models = list(dataset.models) if models is None else models
        preset = preset or dataset.preset
        usual.permit(models=models, settings=settings or {})
        check_names(models, preset)
        if retrain_share is None:
            retrain_share = dataset.retrain_share if is_scheduled() else 0
        requests = [
            TrainRequest(each, store, None, preset, dataset.training_changes(each, settings)) for each in models
        ]
        return cls(store, requests, {"store": str(store), "preset": preset, "settings": settings}, retrain_share)

    def stages_for(self, dataset: Dataset) -> set[str]:
        return {stage for request in self.requests for stage in stages_to_build(request, dataset)}

    def run(self, outcome: Outcome, after: Sequence[Result]) -> None:
        """Adds what it does to the outcome. A model that cannot be trained does not hold up the others."""
        if not self.requests:
            outcome.headlines.append("No model is listed for training.")
        ends: list[Result] = []
        for request in self.requests:
            try:
                ends += self._keep(request, outcome, after)
            except Exception as error:
                outcome.headlines.append(f"{request.model}: failed.")
                outcome.errors.append(error)
                outcome.idle = False
        keep_reported(self.store, outcome, ends or after)

    def hand_over(self, outcome: Outcome, published: Result, deployment: str) -> None:
        """Starts `keep-trained` on its own pool, if there is anything to train or evaluate, and does not wait."""
        if not any(map(self._has_work, self.requests)):
            self.run(outcome, [published])
            return
        models = _hand_over(published, [request.model for request in self.requests])
        parameters = self.fields | {"models": models, "retrain_share": self.retrain_share}
        run_deployment(f"{keep_trained.name}/{deployment}", parameters=parameters, timeout=0)
        outcome.headlines.append("Training follows on its own pool, and adds its outcome to this run's artifacts.")
        outcome.idle = False

    def _has_work(self, request: TrainRequest) -> bool:
        run = run_to_keep(request, self.retrain_share).run
        if run is None and not missing_stages(request):
            run = _intended_run(request)
        if run is None or _state(run) not in ("running", "finished"):
            return True
        return _state(run) == "finished" and self._lacks_scores(run)

    def _lacks_scores(self, run: Run) -> bool:
        return stored_evaluation(run, "val") is None and has_split(self.store, run, "val")

    def _keep(self, request: TrainRequest, outcome: Outcome, start: Sequence[Result]) -> Sequence[Result]:
        """Returns its last task, if it had any."""
        after = start
        run, reason = run_to_keep(request, self.retrain_share)
        if run is None:
            after = build_missing(request, start)
            run = _intended_run(request)
            reason = "nothing that it learns from has changed" if run.exists() else reason
        state = _state(run)
        if state == "running":
            outcome.headlines.append(f"{request.model}: another process is training {run.name}.")
            return []
        if state == "finished":
            account = f"not retrained, as {reason}"
        else:
            reason = reason if state == "new" else f"its run had to be resumed ({state})"
            log.info("Training %s as %s, since %s", request.model, run.name, reason)
            after = [fit(replace(request, name=run.name), after)]
            account = f"trained, as {reason}"
        if self._lacks_scores(run):
            after = [score_own(request, run, "val", after)]
        scores = stored_evaluation(run, "val")
        result = " ".join([scores.headline(), *scores.caveats]) if scores else f"{run.name} has no val images to score."
        outcome.headlines.append(f"{request.model}: {account}. {result}")
        outcome.idle &= after is start
        return [] if after is start else after


def _intended_run(request: TrainRequest) -> Run:
    return request.store.place_for_run(intend(request).record.run)


def _state(run: Run) -> str:
    return run.state() if run.exists() else "new"


@task(
    name="hand over",
    task_run_name=lambda: f"hand over ({dataset_label()})",
    cache_policy=NO_CACHE,
    persist_result=False,
)
def _hand_over(published: Result, models: list[str]) -> list[str]:
    """A deployment's run has an edge only from a task whose result is among its parameters."""
    return list(models)
