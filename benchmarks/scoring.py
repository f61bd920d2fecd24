"""Scoring against pycocoevalcap: speed, growth with size, agreement, and the paired test's calibration.

Run `python -m benchmarks.scoring [PART...]` with CAPMILL_TEST_DATA set. Needs Java and the java extra.
"""

import json
import os
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from capmill import metrics

DATA = Path(os.environ.get("CAPMILL_TEST_DATA", ""))
RESULTS, REFERENCES = DATA / "scoring/system_a.json", DATA / "scoring/captions_val2017.json"
Groups = Sequence[Sequence[str]]


@cache
def coco() -> metrics.Alignment:
    systems = {"a": metrics.read_results(RESULTS), "b": metrics.read_results(RESULTS.with_stem("system_b"))}
    return metrics.align(systems, metrics.read_references(REFERENCES))


def best_time(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def official_tokens(groups: Groups) -> list[list[str]]:
    wrapped = {i: [{"caption": caption} for caption in group] for i, group in enumerate(groups)}
    return list(PTBTokenizer().tokenize(wrapped).values())


def official_scores(candidates: Groups, references: Groups) -> list[tuple[float, Sequence[float]]]:
    """The corpus and per-image scores of tokenised captions, in the order of our keys."""
    pair = dict(enumerate(references)), dict(enumerate(candidates))
    bleu = zip(*Bleu().compute_score(*pair, verbose=0), strict=True)
    return [*bleu, Rouge().compute_score(*pair), Cider().compute_score(*pair)]


def official(candidates: Sequence[str], references: Groups) -> None:
    official_scores(official_tokens([[caption] for caption in candidates]), official_tokens(references))


def official_command() -> None:
    """What a user of pycocoevalcap runs, less the indexing that pycocotools would add."""
    results = {row["image_id"]: row["caption"] for row in json.loads(RESULTS.read_bytes())}
    references = {image: [] for image in results}
    for row in json.loads(REFERENCES.read_bytes())["annotations"]:
        references[row["image_id"]].append(row["caption"])
    official(list(results.values()), list(references.values()))


def print_ratio(label: str, theirs: Callable[[], object], ours: Callable[[], object]) -> None:
    slow, fast = best_time(theirs), best_time(ours)
    print(f"{label}: pycocoevalcap {slow:.2f} s, capmill {fast:.3f} s, {slow / fast:.1f} times faster")


def speed() -> None:
    corpus = coco().systems["a"], coco().references
    print_ratio("5,000 images, in process", lambda: official(*corpus), lambda: metrics.score(*corpus))


def command() -> None:
    def run(*arguments: str | Path) -> Callable[[], object]:
        return lambda: subprocess.run(arguments, check=True, capture_output=True)

    ours = run(Path(sys.executable).with_name("capmill"), "score", RESULTS, REFERENCES)
    print_ratio("5,000 images, whole command", run(sys.executable, __file__, "--official"), ours)


def spliced(images: int) -> list[list[str]]:
    """Five captions an image, each joined from halves of two real ones, so that new n-grams keep coming."""
    rng = np.random.default_rng(0)
    real = [[caption.split() for caption in group] for group in coco().references]
    return [
        [" ".join(x[: len(x) // 2] + y[len(y) // 2 :]) for x, y in zip(real[a][:5], real[b], strict=False)]
        for a, b in rng.integers(len(real), size=(images, 2))
    ]


def growth() -> None:
    references, candidates = spliced(50_000), coco().systems["a"] * 10
    costs = {n: best_time(lambda n=n: metrics.score(candidates[:n], references[:n])) for n in (5000, 15_000, 50_000)}
    for n, cost in costs.items():
        print(f"{n:,} images: {cost:.2f} s, {cost / n / (costs[5000] / 5000):.2f} times the cost an image")


def reward() -> None:
    words: dict[str, int] = {}
    ids = [[[words.setdefault(w, len(words)) for w in c.lower().split()] for c in g] for g in spliced(113_000)]
    for size in (5000, 113_000):
        tracemalloc.start()
        cider = metrics.Cider(ids[:size])
        kept, peak = (amount / 1e6 for amount in tracemalloc.get_traced_memory())
        tracemalloc.stop()
        fit = best_time(lambda size=size: metrics.Cider(ids[:size]), 1)
        print(f"Reward on {size:,} images: fitted in {fit:.1f} s, {kept:.0f} MB kept, {peak:.0f} MB at the peak")
        for images in (10, 60):
            print(f"  {images} images x 5 samples: {reward_step(cider, ids[:size], images) * 1000:.1f} ms")


def reward_step(cider: metrics.Cider, ids: list[list[list[int]]], images: int) -> float:
    """The median over different batches, so that the tables are as cold as in training."""
    times = []
    for batch in np.random.default_rng(0).integers(len(ids), size=(50, images)):
        samples = [caption for image in batch for caption in ids[image - 1]]
        times.append(best_time(lambda s=samples, b=batch: cider.score(s, np.repeat(b, 5)), 1))
    return float(np.median(times))


def agreement() -> None:
    lines = (DATA / "flickr8k/Flickr8k.token.txt").read_text(encoding="utf-8").splitlines()
    images = list(zip(coco().image_ids, coco().references, strict=True))
    sets = {
        "COCO, even ids (tuned on)": [c for image, group in images if image % 2 == 0 for c in group],
        "COCO, odd ids": [c for image, group in images if image % 2 for c in group],
        "Flickr8k": [line.partition("\t")[2] for line in lines],
        "Two systems": coco().systems["a"] + coco().systems["b"],
    }
    for name, captions in sets.items():
        pairs = zip(metrics.tokenize(captions), official_tokens([captions])[0], strict=True)
        print(f"{name}: {sum(a == b for a, b in pairs):,} of {len(captions):,} captions have the same tokens")
    references = official_tokens(coco().references)
    for name, captions in coco().systems.items():
        candidates = official_tokens([[caption] for caption in captions])
        corpus, per_image = map(np.array, zip(*official_scores(candidates, references), strict=True))
        same = metrics.score([group[0] for group in candidates], references, tokenized=True)
        for label, ours in (("same tokens", same), ("raw text", metrics.score(captions, coco().references))):
            print(
                f"System {name}, {label}: largest gap {abs(list(ours.corpus.values()) - corpus).max():.1e} "
                f"for the corpus, {abs(list(ours.per_image.values()) - per_image).max():.1e} for an image"
            )


def meteor() -> None:
    captions, references = coco().systems["a"], coco().references
    tokens = official_tokens(references), official_tokens([[caption] for caption in captions])
    corpus, per_image = Meteor().compute_score(*(dict(enumerate(groups)) for groups in tokens))
    ours = metrics.score(captions, references, ["meteor"])
    print(
        f"METEOR {corpus:.4f}, raw text: gap {abs(ours.corpus['METEOR'] - corpus):.1e} for the corpus, "
        f"at most {abs(ours.per_image['METEOR'] - per_image).max():.1e} for an image"
    )


def calibration(trials: int = 2000) -> None:
    """Two of an image's human captions, picked at random, are two systems that are truly equal."""
    rng, found = np.random.default_rng(0), []
    for seed in range(trials):
        groups = [rng.permutation(coco().references[i]).tolist() for i in rng.choice(5000, 100, replace=False)]
        systems = {"x": [group[0] for group in groups], "y": [group[1] for group in groups]}
        comparison = metrics.compare(systems, [group[2:] for group in groups], resamples=399, seed=seed)
        found.append({d.metric: d.significant for d in comparison.differences})
    rates = ", ".join(f"{key} {np.mean([row[key] for row in found]):.1%}" for key in found[0])
    print(f"False positives at the 5% level, in {trials:,} trials of 100 images: {rates}")


PARTS = {part.__name__: part for part in (speed, command, growth, reward, agreement, meteor, calibration)}

if __name__ == "__main__":
    if not REFERENCES.is_file():
        sys.exit("Set CAPMILL_TEST_DATA to the folder that holds scoring/ and flickr8k/.")
    if sys.argv[1:] == ["--official"]:
        official_command()
    elif set(sys.argv[1:]) <= set(PARTS):
        for name in sys.argv[1:] or PARTS:
            PARTS[name]()
    else:
        sys.exit(f"Choose parts from: {', '.join(PARTS)}.")
