"""The stages of a default build, chained by hand from the stock libraries' documented calls.

Run as `python -m benchmarks.stock_build FOLDER`. It writes each stage's Parquet file there, and the seconds that each
took with its model already loaded.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from bertopic import BERTopic
from HanTa.HanoverTagger import HanoverTagger
from PIL import Image
from torchvision.ops import roi_align
from transformers import AutoImageProcessor, DetrForObjectDetection

from capmill.models.extractors.detr import input_size
from capmill.tasks.stages.clip import ClipSettings
from capmill.tasks.stages.patches import PatchSettings
from capmill.tasks.stages.regions import DETR, RegionSettings

from .harness import coco_photographs, data, timed

BATCH = 32


def regions(model: Any, processor: Any, paths: list[Path]) -> dict[str, list[Any]]:
    maps, options = [], RegionSettings().options
    model.model.backbone.register_forward_hook(lambda module, inputs, outputs: maps.append(outputs[-1][0]))
    columns: dict[str, list[Any]] = {"boxes": [], "scores": [], "features": []}
    for path in paths:
        image = Image.open(path).convert("RGB")
        height, width = input_size(*image.size, options["size"], options["enlarge"])
        outputs = model(**processor(images=image, size={"height": height, "width": width}, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(outputs, 0, [image.size[::-1]])
        best, last, whole = found["scores"].argsort(descending=True)[:36], maps.pop(), torch.tensor(image.size * 2)
        boxes = torch.minimum(found["boxes"][best].clamp(min=0), whole)
        features = roi_align(last, [boxes / whole * torch.tensor(last.shape[:1:-1] * 2)], 1, aligned=True)
        columns["boxes"].append(boxes.tolist())
        columns["scores"].append(found["scores"][best].tolist())
        columns["features"].append(features.half().numpy().tobytes())
    return columns


def clip_images(model: Any, preprocess: Any, paths: list[Path]) -> dict[str, list[Any]]:
    model.visual.output_tokens = True
    columns: dict[str, list[Any]] = {"embedding": [], "grid": []}
    for start in range(0, len(paths), BATCH):
        pooled, grids = model.visual(torch.stack([preprocess(Image.open(p)) for p in paths[start : start + BATCH]]))
        columns["embedding"] += list(torch.nn.functional.normalize(pooled).numpy())
        columns["grid"] += [grid.half().numpy().tobytes() for grid in grids]
    return columns


def patches(trunk: Any, preprocess: Any, paths: list[Path]) -> dict[str, list[Any]]:
    """`trunk` is a timm model."""
    grids = []
    for start in range(0, len(paths), BATCH):
        pixels = torch.stack([preprocess(Image.open(path).convert("RGB")) for path in paths[start : start + BATCH]])
        (maps,) = trunk.forward_intermediates(pixels, indices=1, norm=True, intermediates_only=True)
        pooled = torch.nn.functional.adaptive_avg_pool2d(maps, PatchSettings.grid).flatten(2).transpose(1, 2)
        grids += [grid.half().numpy().tobytes() for grid in pooled]
    return {"grid": grids}


def clip_texts(model: Any, tokenizer: Any, captions: list[str]) -> dict[str, list[Any]]:
    batches = (tokenizer(captions[start : start + BATCH]) for start in range(0, len(captions), BATCH))
    return {"raw": captions, "embedding": [row for batch in batches for row in model.encode_text(batch, True).numpy()]}


@torch.no_grad()
def main(folder: Path) -> None:
    paths, seconds = coco_photographs(), {}
    annotations = json.loads((data() / "coco/annotations/captions_val2017.json").read_text())["annotations"]
    captions = [annotation["caption"] for annotation in annotations]

    def stage(name: str, work: Any) -> None:
        seconds[name], _ = timed(lambda: pq.write_table(pa.table(work()), folder / f"{name}.parquet"))

    tagger = HanoverTagger("morphmodel_en.pgz")
    stage("tags", lambda: {"tags": [tagger.tag_sent(caption.split(), taglevel=0) for caption in captions]})
    detr, processor = DetrForObjectDetection.from_pretrained(DETR).eval(), AutoImageProcessor.from_pretrained(DETR)
    stage("regions", lambda: regions(detr, processor, paths))
    clip, _, preprocess = open_clip.create_model_and_transforms(ClipSettings.model, ClipSettings.pretrained)
    tokenizer = open_clip.get_tokenizer(ClipSettings.model)
    stage("clip", lambda: clip_images(clip.eval(), preprocess, paths))
    stage("caption_clip", lambda: clip_texts(clip, tokenizer, captions))
    modern, _, whole_frame = open_clip.create_model_and_transforms(f"hf-hub:{PatchSettings.model}")
    stage("patches", lambda: patches(modern.visual.trunk.eval(), whole_frame, paths))
    embeddings = np.array(pq.read_table(folder / "clip.parquet")["embedding"].to_pylist(), np.float32)
    documents = [" ".join(a["caption"] for a in annotations if a["image_id"] == int(path.stem)) for path in paths]
    stage("concepts", lambda: {"topic": BERTopic(min_topic_size=4).fit_transform(documents, embeddings)[0]})
    (folder / "seconds.json").write_text(json.dumps(seconds))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
