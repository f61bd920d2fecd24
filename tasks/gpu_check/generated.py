"""Random features and captions in the shapes of real ones, and models to match."""

from dataclasses import dataclass

import numpy as np
import torch

from ...models.captioners import create
from ...models.captioners.base import Captioner
from ...models.captioners.retrieval import CaptionIndex
from ...models.captioners.settings import ModelSettings
from ...models.captioners.vocabulary import END, SPECIAL, sentence
from ...models.text import TAGS
from ...storage.keys import key_of
from ...training.captioner_data import CaptionerData
from ...training.data import Targets
from ...training.inputs import InputLoader

CAPTIONS_PER_IMAGE = 5
SMALL_MODEL = ModelSettings(
    sees=("embedding", "regions", "grid", "patches"),
    width=64,
    heads=2,
    layers=1,
    tag_layers=1,
    feed_forward=128,
    dropout=0.0,  # a GPU draws other random numbers than a CPU does
)
_EMBEDDING_WIDTH = 32
_CONCEPTS = 8


@dataclass(frozen=True)
class Shapes:
    images: int
    words: int
    matrices: dict[str, tuple[int, int, int]]  # for each input: the fewest rows, the most rows, and the width


SMALL_DATA = Shapes(24, 60, {"regions": (3, 9, 48), "grid": (4, 4, 24), "patches": (9, 9, 16)})


def generated_data(shapes: Shapes) -> CaptionerData:
    """The same in every process. The train images serve for validation too."""
    random = np.random.default_rng(0)
    words = [*SPECIAL, *(f"w{number}" for number in range(shapes.words - len(SPECIAL)))]
    targets = _targets(shapes, random)
    matrices = {
        name: [
            random.random((rows, width), np.float32).astype(np.float16)
            for rows in random.integers(fewest, most + 1, shapes.images)
        ]
        for name, (fewest, most, width) in shapes.matrices.items()
    }
    embeddings = _unit_vectors(shapes.images, random)
    first_words = targets.words[targets.offsets[: shapes.images, None] + np.arange(4)]
    owners = np.arange(shapes.images)
    index = CaptionIndex.fit(_unit_vectors(shapes.images, random), first_words, owners, embeddings, owners)
    keys = [key_of(str(number)) for number in range(shapes.images)]
    loader = InputLoader.from_arrays(keys, matrices, embeddings, 10 * _unit_vectors(_CONCEPTS, random), index)
    references = [
        [sentence(targets.words[span], words) for span in targets.spans(image)] for image in range(shapes.images)
    ]
    return CaptionerData(words, targets, loader, loader, references)


def seeded_model(name: str, settings: ModelSettings, data: CaptionerData) -> Captioner:
    """On the CPU, with the same weights every time."""
    torch.manual_seed(0)
    sample = data.train.sample(data.train.count, torch.device("cpu"))
    widths = {key: memory.states.shape[1] for key, memory in sample.items()}
    model = create(name, settings, len(data.words), widths)
    model.fit_inputs(sample)
    return model


def _targets(shapes: Shapes, random: np.random.Generator) -> Targets:
    """Captions of 8 or more words, and 10.5 on average, as COCO's are."""
    captions = CAPTIONS_PER_IMAGE * shapes.images
    words_in_caption = 7 + random.geometric(1 / 3.5, captions)
    offsets = np.append(0, (words_in_caption + 1).cumsum())
    words = random.integers(len(SPECIAL), shapes.words, offsets[-1])
    words[offsets[1:] - 1] = END
    tags = random.integers(len(TAGS), size=offsets[-1])
    return Targets(words, tags, offsets, np.arange(0, captions + 1, CAPTIONS_PER_IMAGE))


def _unit_vectors(count: int, random: np.random.Generator) -> np.ndarray:
    vectors = random.standard_normal((count, _EMBEDDING_WIDTH), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
