"""The `build-features` flow."""

from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path

from ..tasks.build.summary import Summary
from ..tasks.settings import flatten
from . import form
from .outcome import Outcome
from .project import Dataset, located_recipe
from .recipes import make_request
from .registry import defaults
from .stages import run_stages
from .upkeep import Upkeep
from .wrappers import as_flow


@as_flow("build-features", lambda parameters: "build")
def build_features(
    store: form.Store = "",
    source: form.Source = "",
    recipe: form.Recipe = None,
    settings: form.BuildSettings = None,
    stages: form.Stages = None,
    allow_shrink: form.AllowShrink = False,
    refit_concepts: form.RefitConcepts = False,
    verify: form.Verify = False,
    training: form.Training = None,
) -> Outcome[Summary]:
    """Brings a store up to date with its source. A deployment then trains the models that need it, and reports."""
    usual = defaults()
    dataset = usual.dataset
    deployed = usual.name is not None
    folder = usual.folder if usual.folder and usual.folder.is_dir() else Path.cwd()
    with chdir(folder):
        request = make_request(
            usual.place(source) or dataset.source or None,
            usual.store(store),
            located_recipe(recipe, folder) if recipe else dataset.recipe,
            dataset.settings | dict(flatten(settings or {})),
            _stages(stages, dataset) if deployed else stages,
            remember=not deployed,
            allow_shrink=allow_shrink or dataset.allow_shrink,
            refit_concepts=refit_concepts,
            verify=verify,
        )
    upkeep = Upkeep.of(request.store, usual, **(training or {})) if deployed or training else None
    published = run_stages(request, upkeep.stages_for if upkeep else lambda dataset: ())
    summary = published.value.summary
    outcome = Outcome(summary, [summary.headline(), summary.news()], [*summary.notes], summary.table())
    outcome.idle = not summary.published and not any(work.computed for work in summary.work)
    if upkeep and usual.trains_elsewhere:
        upkeep.hand_over(outcome, published, str(usual.name))
    elif upkeep:
        upkeep.run(outcome, [published])
    return outcome


def _stages(typed: list[str] | None, dataset: Dataset) -> Sequence[str] | None:
    """The form cannot offer the user's own stages, so choosing stages there must not drop their tables."""
    own = [stage for stage in dataset.stages or () if ":" in stage]
    return [*typed, *own] if typed else dataset.stages
