"""CIDEr against the size of train, for `vlm` and `fusion`, on Flickr8k dev pictures that chose no setting.

`python -m benchmarks.vlm_curve FOLDER [CELL...]`, where a cell such as `vlm/300/1/2` is a model, the train pictures,
the captions of each, and the number of the draw. FOLDER keeps the store, so each picture's features are computed once,
and a run that has finished is not trained again. Without bfloat16, all the cells take hours.
"""

import sys
import time
from pathlib import Path

from capmill import metrics
from capmill.tasks.runs.evaluate import EvaluateRequest, evaluate
from capmill.tasks.runs.needs import stages_for
from capmill.tasks.runs.train import TrainRequest, train

from .flickr_draws import build, draw

SHORTLIST = 8
CELLS = [
    *(
        f"{model}/{images}/{captions}/0"
        for model in ("vlm", "fusion")
        for images in (50, 300, 1500)
        for captions in (1, 5)
    ),
    "vlm/300/1/1",
    "vlm/300/1/2",
]


def measure(folder: Path, cell: str) -> str:
    model, *numbers = cell.split("/")
    images, captions, number = map(int, numbers)
    dataset = draw(images, captions, number)
    # A run that can use a shortlist has the same weights as one that cannot, so it is scored both ways.
    tries_shortlist = cell.startswith("vlm/300/1/")
    changes = {"decode.shortlist": SHORTLIST} if tries_shortlist else {}
    store = build(dataset, folder, stages_for(model, "small", changes, images))
    started = time.process_time()
    run = train(TrainRequest(model, store, changes=changes)).run
    seconds = time.process_time() - started

    def cider(decoding: dict[str, int]) -> str:
        """Asking `evaluate` for CIDEr would also run the untrained model, as a floor."""
        evaluation = evaluate(EvaluateRequest(run, store, "test", metrics=["bleu"], changes=decoding))
        references = [dataset["test"][name] for name in evaluation.image_ids]
        return f"{metrics.score(evaluation.captions, references, ['cider']).corpus['CIDEr']:.3f}"

    scores = [cider({"decode.shortlist": 0}), cider({})] if tries_shortlist else [cider({}), ""]
    return f"| {cell} | {' | '.join(scores)} | {seconds:.0f} |"


if __name__ == "__main__":
    print("| Cell | CIDEr | With a shortlist | CPU seconds to train |\n| --- | --- | --- | --- |")
    for cell in sys.argv[2:] or CELLS:
        print(measure(Path(sys.argv[1]).absolute(), cell), flush=True)
