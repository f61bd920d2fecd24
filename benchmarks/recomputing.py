"""How often `caption` gives what `evaluate` stored: `python -m benchmarks.recomputing STORE RUN`."""

import sys

from capmill.api import Captioner
from capmill.storage.shards import lookup
from capmill.storage.store import Store
from capmill.tasks.runs.evaluations import stored_evaluation

from .harness import table

IMAGES = 200


def main(store: Store, run: str) -> None:
    evaluation, snapshot = stored_evaluation(store.run(run), "val"), store.snapshot()
    paths = lookup(store.read(snapshot.tables["images"]), evaluation.image_ids[:IMAGES], on="image_id")["path"]
    files = [f"{snapshot.images_root}/{path}" for path in paths.to_pylist()]
    stored, recomputing = (Captioner(run, str(store), recompute=again) for again in (False, True))
    found = {
        "stored features, together": stored(files),
        "stored features, one at a time": [stored(file)[0] for file in files[: IMAGES // 4]],
        "recomputed features": recomputing(files),
    }
    rows = [
        [name, len(each), sum(one.caption == said for one, said in zip(each, evaluation.captions, strict=False))]
        for name, each in found.items()
    ]
    table(["", "pictures", "the same caption"], rows)


if __name__ == "__main__":
    main(Store.at(sys.argv[1]), sys.argv[2])
