"""The fields of the run form. An empty field means what capmill.toml says.

Each also takes None, though its schema does not say so: the UI has no input box for a field that may be null. Its
choices guide the UI and bind nobody, so that `prefect deployment run -p` can name a recipe file or a user's own model.
"""

from collections.abc import Iterable
from typing import Annotated, Any, TypedDict

from pydantic import ConfigDict, Field, StringConstraints, WithJsonSchema, with_config
from pydantic.json_schema import SkipJsonSchema

from ..tasks.build.recipe import STAGES
from ..tasks.runs.request import MODELS
from ..training.presets import PRESETS
from .recipes import RECIPES


def _one_of(choices: Iterable[str]) -> WithJsonSchema:
    return WithJsonSchema({"type": "string", "enum": list(choices)})


def _any_of(choices: Iterable[str]) -> WithJsonSchema:
    return WithJsonSchema({"type": "array", "items": {"type": "string", "enum": list(choices)}})


def _help(text: str) -> Any:
    return Field(description=text)


# The UI's text boxes take line breaks, which a path pasted into one often ends in.
_Text = Annotated[Annotated[str, StringConstraints(strip_whitespace=True)] | None, WithJsonSchema({"type": "string"})]
_JSON = WithJsonSchema({"type": "object", "additionalProperties": True})
_SHARE = WithJsonSchema({"type": "number", "minimum": 0, "maximum": 1})
_USUAL = "Leave it empty for what capmill.toml says."

Store = Annotated[_Text, _help(f"The store: a folder, or an s3:// URL. {_USUAL}")]
Source = Annotated[_Text, _help(f"The dataset's folder or caption file. {_USUAL}")]
Recipe = Annotated[str | None, _one_of(RECIPES), _help(f"Which tagger and extractors to use. {_USUAL}")]
BuildSettings = Annotated[
    dict[str, Any] | None, _JSON, _help('Changes to the build\'s settings, such as {"clip.resize": "squash"}.')
]
Stages = Annotated[
    list[str] | None, _any_of(STAGES), _help(f"The stages to run, besides those that the models need. {_USUAL}")
]
AllowShrink = Annotated[bool, _help("Publish even if the source has lost a split, or over a tenth of its contents.")]
RefitConcepts = Annotated[bool, _help("Fit the concept model again. Models that read concepts are then retrained.")]
Verify = Annotated[bool, _help("Hash every shard, and make damaged ones again.")]

Model = Annotated[
    str | None, _one_of(MODELS), _help("Empty: auto, or the first model in capmill.toml if it lacks that.")
]
Models = Annotated[
    list[str] | None, _any_of(MODELS), _help("Left untouched, those of capmill.toml. An emptied list trains nothing.")
]
Preset = Annotated[str | None, _one_of(PRESETS), _help(f"The model's size and training schedule. {_USUAL}")]
TrainSettings = Annotated[
    dict[str, Any] | None, _JSON, _help('Changes to the training settings, such as {"xe.epochs": 10}.')
]
RetrainShare = Annotated[
    float | None,
    _SHARE,
    _help("Keep the last run until this share of train has changed. Empty: any change counts, unless scheduled."),
]
Name = Annotated[_Text, _help("A name for the trained run. An unfinished run of that name is resumed.")]
Parent = Annotated[_Text, _help("A run whose weights to start from, such as latest:fusion.")]
Where = Annotated[_Text, _help("An SQL condition that picks the images, such as concept_id = 3.")]

Run = Annotated[_Text, _help("A run's name, latest, or latest:MODEL. Several with commas are an ensemble.")]
Split = Annotated[str, _one_of(["val", "test", "unassigned"]), _help("The images to caption and score.")]
Checkpoint = Annotated[str, _one_of(["best", "xe", "scst", "last"]), _help("Which of the run's weights to use.")]
Metrics = Annotated[
    list[str] | None,
    _any_of(["bleu", "rouge", "cider", "meteor", "spice"]),
    _help("Leave it empty for BLEU, ROUGE-L and CIDEr. METEOR and SPICE need Java."),
]
DecodeSettings = Annotated[dict[str, Any] | None, _JSON, _help('Changes to decoding, such as {"decode.beam": 5}.')]
OtherStore = Annotated[_Text, _help("Another store, whose latest images are captioned instead.")]
SkipTrained = Annotated[bool, _help("Leave out images that the run was trained on.")]


@with_config(ConfigDict(extra="forbid"))
class TrainingFields(TypedDict, total=False):
    models: Models
    preset: Preset
    settings: TrainSettings
    retrain_share: RetrainShare


Training = Annotated[TrainingFields | SkipJsonSchema[None], _help("What is trained after the build.")]
