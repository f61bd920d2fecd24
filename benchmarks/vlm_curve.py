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


def measure(folder: Path, cell: str, floors: bool) -> str:
    model, *numbers = cell.split("/")
    images, captions, number = map(int, numbers)
    dataset = draw(images, captions, number)
    store = build(dataset, folder, stages_for(model, "small", {}, images))
    started = time.process_time()
    run = train(TrainRequest(model, store)).run
    trained = time.process_time()
    # Asking for CIDEr also runs the untrained model, which is worth doing once.
    evaluation = evaluate(EvaluateRequest(run, store, "test", metrics=["cider" if floors else "bleu"]))
    references = [dataset["test"][name] for name in evaluation.image_ids]
    cider = metrics.score(evaluation.captions, references, ["cider"]).corpus["CIDEr"]
    seconds = f"{trained - started:.0f} | {time.process_time() - trained:.0f}"
    return f"| {cell} | {cider:.3f} | {seconds} | {evaluation.headline() if floors else ''} |"


if __name__ == "__main__":
    print("| Cell | CIDEr | CPU seconds to train | To evaluate | |\n| --- | --- | --- | --- | --- |")
    for cell in sys.argv[2:] or CELLS:
        print(measure(Path(sys.argv[1]).absolute(), cell, floors=cell == "vlm/300/1/0"), flush=True)
