"""A small dataset that tests can edit, and a CLIP small enough to build it many times."""

import json
from pathlib import Path

import numpy as np

from capmill.storage import sql
from capmill.storage.store import Store
from capmill.tasks.build.build import Build
from capmill.tasks.build.jobs import Workers
from capmill.tasks.scenes import draw_scene

TEXT = ["clean", "tag"]
MOST = ["clean", "tag", "clip", "concepts"]
VIEWS = ("images", "captions", "vocabulary", "rejects", "regions", "clip", "caption_clip", "concepts", "image_concepts")


class Source:
    """Drawn scenes with a Flickr token file."""

    def __init__(self, folder, count):
        self.folder, self.captions = Path(folder), {}
        self.file = self.folder / "captions.token"
        self.folder.mkdir(parents=True)
        self.add(*range(count))

    def __str__(self):
        return str(self.folder)

    def add(self, *seeds):
        for seed in seeds:
            self.captions[f"{seed}.jpg"] = self.draw(f"{seed}.jpg", seed)[:2]
        self.save()

    def draw(self, name, seed):
        picture, captions = draw_scene(seed)
        picture.save(self.folder / name)
        return captions

    def remove(self, name):
        (self.folder / name).unlink()
        del self.captions[name]
        self.save()

    def rename(self, name, new):
        (self.folder / name).rename(self.folder / new)
        self.captions[new] = self.captions.pop(name)
        self.save()

    def save(self):
        lines = (f"{name}#{n}\t{text}\n" for name, texts in self.captions.items() for n, text in enumerate(texts))
        self.file.write_text("".join(lines))


def tiny_clip(folder, text_layers=1):
    """Settings for a real open_clip model with seeded weights, and for concepts that need no compiling."""
    import open_clip
    import torch

    config, weights = (
        folder / ("capmill-small.json" if text_layers == 1 else f"capmill-{text_layers}.json"),
        folder / "weights.pt",
    )
    vision = {"image_size": 32, "patch_size": 16, "width": 32, "head_width": 16, "layers": 1}
    text = {"context_length": 77, "vocab_size": 49408, "width": 16, "heads": 1, "layers": text_layers}
    config.write_text(json.dumps({"embed_dim": 16, "vision_cfg": vision, "text_cfg": text}))
    open_clip.add_model_config(config)
    torch.manual_seed(0)
    torch.save(open_clip.create_model(config.stem).state_dict(), weights)
    return {"clip.model": config.stem, "clip.pretrained": str(weights), "concepts.min_cluster_size": 100}


def build_up_to_publishing(request, after_ingest=lambda: None):
    """Runs every stage but the last, and returns a function that runs that one."""
    build, drafts = Build(request), {}

    def run(node):
        drafts[node.name] = build.run(node, [drafts[parent.name] for parent in build.graph.parents(node)], Workers())

    ingest, *stages, publish = build.graph
    run(ingest)
    after_ingest()
    for stage in stages:
        run(stage)
    return lambda: run(publish)


def contents(store, snapshot=None):
    with sql.connect(Store.at(store), snapshot) as connection:
        return {view: connection.sql(f"FROM {view} ORDER BY 1, 2").to_arrow_table().to_pydict() for view in VIEWS}


def assert_same(found, wanted):
    """Ids, text and splits are exact, and vectors within cosine 0.999."""
    for view in VIEWS:
        assert found[view].keys() == wanted[view].keys()
        for column, values in found[view].items():
            if column not in ("embedding", "vector", "grid", "features", "boxes", "scores"):
                assert values == wanted[view][column], (view, column)
                continue
            for pair in zip(values, wanted[view][column], strict=True):
                a, b = (np.ravel(np.frombuffer(v, "<f2") if isinstance(v, bytes) else v).astype(float) for v in pair)
                assert a @ b >= 0.999 * np.linalg.norm(a) * np.linalg.norm(b) > 0, (view, column)


def computed(summary):
    return {work.table: work.computed for work in summary.work if work.computed}


def files(folder):
    """Every file with the time at which it was last written."""
    return {str(path.relative_to(folder)): path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def shard_of(store, table, snapshot=None):
    return store / Store.at(store).snapshot(snapshot).tables[table].shards[0].path


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 0xFF
    path.write_bytes(content)
