"""The shape of a captioner, and how it decodes."""

from dataclasses import dataclass
from typing import Literal

Sight = Literal["regions", "grid", "patches", "embedding"]
# The kind of table that holds each.
TABLE_OF: dict[str, str] = {"regions": "regions", "grid": "clip", "patches": "patches", "embedding": "clip"}
MAX_WORDS = 256  # in a caption


@dataclass(frozen=True)
class ModelSettings:
    sees: tuple[Sight, ...] = ("embedding",)  # several are joined into one sequence
    width: int = 512
    heads: int = 8
    layers: int = 4
    visual_layers: int | None = None  # of the encoders over image inputs; `layers` unless set
    language_layers: int | None = None  # PoS models: of the language subencoder; `layers` unless set
    tag_layers: int = 3  # PoS models: of the tag predictor
    feed_forward: int = 2048
    dropout: float = 0.1
    patch_dropout: float = 0.0  # the share of the grid, or of the patches, hidden at each training step
    most_patches: int | None = None  # where that would leave more than this many, more are hidden
    concepts: Literal["vector", "tokens"] = "vector"  # the paper's one vector, or a token for each top concept
    # How a CPU attends during search. Plain products are faster than PyTorch's fused kernel, but they round
    # differently, which can change a caption. So a run keeps the way that it was made with.
    cpu_attention: Literal["fused", "plain"] = "fused"

    def __post_init__(self) -> None:
        if not self.sees or len(set(self.sees)) < len(self.sees):
            raise ValueError("sees must name one or more of regions, grid, patches and embedding, each once")
        if min(self.width, self.heads, self.layers, self.feed_forward) < 1 or self.width % (2 * self.heads):
            raise ValueError("sizes must be 1 or more, and width a multiple of twice the heads")
        if not (0 <= self.dropout < 0.99 and 0 <= self.patch_dropout < 1):
            raise ValueError("dropout and patch_dropout must be from 0 to below 1")
        if self.most_patches is not None and self.most_patches < 1:
            raise ValueError("most_patches must be 1 or more")

    def depth(self, layers: int | None) -> int:
        return self.layers if layers is None else layers


@dataclass(frozen=True)
class DecodeSettings:
    beam: int = 3  # 1 is greedy
    length_penalty: float = 0.0  # a caption's log-probability is divided by its length to this power
    temperature: float = 0.0  # above 0, one caption is sampled instead
    rerank: int = 0  # above 0, CLIP reranks a beam this wide; validation never does
    shortlist: int = 0  # above 0, the patches model judges this many of CLIP's best again
    max_words: int = 20
    seed: int = 0  # for sampling

    def __post_init__(self) -> None:
        if not (1 <= self.beam <= 256 and 1 <= self.max_words <= MAX_WORDS and self.temperature >= 0):
            raise ValueError("beam and max_words must be from 1 to 256, and temperature 0 or more")
        if not (0 <= self.rerank <= 256 and 0 <= self.shortlist <= 256):
            raise ValueError("rerank and shortlist must be from 0, which is off, to 256")

    @property
    def has_shortlist(self) -> bool:
        return bool(self.rerank and self.shortlist)
