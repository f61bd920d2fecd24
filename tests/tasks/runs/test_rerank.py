"""The shortlist: CLIP's best captions, judged again by the model that made the patches."""

import numpy as np
import pytest

from capmill.models.captioners.search import Hypothesis
from capmill.models.captioners.vocabulary import END
from capmill.models.extractors.seeded import write_clip, write_timm
from capmill.storage.errors import DataError
from capmill.storage.store import Store
from capmill.tasks.build.step import ComputeSettings
from capmill.tasks.runs.caption import Captioner
from capmill.tasks.runs.evaluate import EvaluateRequest, evaluate
from capmill.tasks.runs.rerank import Reranker
from capmill.tasks.runs.stored import Split, StoredRun
from capmill.tasks.runs.word_models import WordModels

SHORTLIST = {"model.sees": "embedding", "decode.rerank": 6, "decode.shortlist": 3, "compute.precision": "float32"}


def test_the_patches_model_chooses_among_clips_best(store, scenes, tmp_path, build, train, rows):
    build(None, store, ["patches"], {"patches.model": str(write_clip(tmp_path / "model"))})
    train(store, "transformer", "run", SHORTLIST)
    stored = StoredRun(Store.at(store).run("run"))
    colours = ["red", "blue", "green"]
    beam = [Hypothesis([place, END], 0.0) for place in range(len(colours))]

    def first_choice(shortlist, clip_likes, patches_like):
        rerank = Reranker(stored, ComputeSettings(), lambda ids: colours[ids[0]], END, shortlist)
        # Images whose products with the three colours are these numbers.
        likes = {"clip": clip_likes, "patches": patches_like}
        images = {
            kind: (np.linalg.pinv(judge.step.embed_texts(colours, ComputeSettings())) @ likes[kind])[None]
            for kind, judge in rerank.judges.items()
        }
        return colours[beam.index(rerank(images, [beam])[0][0])]

    assert first_choice(0, [2, 1, -3], [0, 1, 0]) == "red"
    assert first_choice(2, [2, 1, -3], [0, 1, 0]) == "blue"
    assert first_choice(2, [2, 1, -3], [0, 0, 1]) != "green"
    assert first_choice(3, [2, 1, -3], [0, 0, 1]) == "green"

    float32 = {"compute.precision": "float32"}
    evaluation = evaluate(EvaluateRequest("run", Store.at(store), changes=float32))
    files = [scenes / f"images/scene_{int(number):04}.jpg" for number in evaluation.image_ids]
    assert [each.caption for each in Captioner("run", store, settings=float32)(files)] == evaluation.captions
    assert rows(store, "SELECT rerank, shortlist FROM evaluations") == [(6, 3)]


def test_only_the_default_patches_get_a_shortlist_and_timms_are_refused_before_training(store, tmp_path, build, train):
    def preset_shortlist():
        opened = Store.at(store)
        return (
            WordModels("fusion").preset("small", 1000, Split.read(opened, opened.snapshot(), "train")).decode.shortlist
        )

    assert preset_shortlist() == 8
    build(None, store, ["patches"], {"patches.model": str(write_timm(tmp_path / "model"))})
    assert preset_shortlist() == 0
    with pytest.raises(DataError, match="needs patches from an open_clip model"):
        train(store, "transformer", "run", SHORTLIST)
    assert not Store.at(store).runs()


def test_a_run_that_starts_from_one_without_a_shortlist_has_none(store, train, monkeypatch):
    train(store, "fusion", "parent", {"model.sees": "embedding", "xe.epochs": 1})
    preset = WordModels.preset
    monkeypatch.setattr(WordModels, "preset", lambda self, name, images, *rest: preset(self, name, 1000, *rest))
    record = train(store, "fusion", "child", {"xe.epochs": 1, "scst.epochs": 0}, parent="parent")
    assert (record.settings["decode"]["rerank"], record.settings["decode"]["shortlist"]) == (16, 0)
