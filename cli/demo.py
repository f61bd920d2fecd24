"""`demo`: the whole pipeline on drawn scenes, and captions for two real photographs."""

import shlex
from importlib.metadata import distribution
from pathlib import Path
from typing import Annotated

import typer

from ..storage.errors import DataError
from .build import print_summary
from .query import query
from .running import flows
from .tables import print_notes, print_table
from .train import print_evaluation

_CAPTIONS = """SELECT file_name, caption, min(raw) AS "a reference"
FROM predictions JOIN images USING (image_id) JOIN captions USING (image_id)
WHERE evaluation_id = '{}' GROUP BY ALL ORDER BY 1 LIMIT 6"""
_CONCEPTS = "SELECT concept_id, size, keywords[:4] AS keywords FROM concepts ORDER BY size DESC LIMIT 5"
# The sample photographs that scikit-learn installs, with their credits from the README beside them.
_PHOTOGRAPHS = {
    "sklearn/datasets/images/china.jpg": "flickr.com/photos/danielbuechele, CC BY 2.0",
    "sklearn/datasets/images/flower.jpg": "flickr.com/photos/vultilion, CC BY 2.0",
}


def demo(
    folder: Annotated[Path, typer.Option(help="Where the scenes and their store go.")] = Path("demo"),
    scenes: Annotated[int, typer.Option(min=30, max=100_000, help="How many scenes to draw.")] = 150,
) -> None:
    """Run every stage on drawn scenes, train and score a captioner, and caption two real photographs."""
    from ..storage.folder import Folder
    from ..storage.store import Store
    from ..tasks.scenes import write_scenes

    source, store = folder / "scenes", str(folder / "store")
    last = Store.at(store).latest()
    if last and last.source != Folder.at(source).url:
        raise DataError(f"{store} was built from {last.source}, and the demo would replace that. Name another --folder")
    print_notes(
        [
            f"Drawing {scenes} captioned scenes into {source}. They are made up, so the scores show only that the "
            "pipeline works. The models are the real ones: the first run downloads 2.8 GB of weights."
        ]
    )
    write_scenes(source, scenes)
    with flows():
        from ..flows.build import build_features
        from ..flows.train import evaluate, train

        summary = build_features(store, str(source), allow_shrink=True)
        run = train("fusion", store).run
        result = evaluate(run, store, split="test")
    print_summary(summary)
    print("\nCaptions for scenes that the model never saw\n")
    query(_CAPTIONS.format(result.evaluation_id), store)
    print("\nScores\n")
    print_evaluation(result)
    print(f"\ncapmill query {shlex.quote(_CONCEPTS)} --store {shlex.quote(store)}\n")
    query(_CONCEPTS, store)
    _caption_photographs(folder / "photographs")
    print(
        "\nNow with your own photographs, and with your own captions too:\n",
        "  capmill caption vlm PATH/TO/FOLDER",
        "  capmill build PATH/TO/DATASET --store my-store --train",
        sep="\n",
    )


def _caption_photographs(folder: Path) -> None:
    from ..storage.outputs import write_output
    from ..tasks.runs.caption import Captioner

    files = [folder / Path(name).name for name in _PHOTOGRAPHS]
    for name, file in zip(_PHOTOGRAPHS, files, strict=True):
        write_output(file, Path(str(distribution("scikit-learn").locate_file(name))).read_bytes())
    print(f"\nReal photographs, captioned with no training: capmill caption vlm {shlex.quote(str(folder))}\n")
    captions = Captioner("vlm")(files)
    rows = [[each.image, each.caption, credit] for each, credit in zip(captions, _PHOTOGRAPHS.values(), strict=True)]
    print_table(["photograph", "model-written caption", "credit"], rows)
