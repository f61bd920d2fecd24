"""A pretrained vision-language model as a captioner of stored image tokens, with or without a LoRA adapter."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from ..captioners.losses import cross_entropy
from ..device import Hardware, to_device
from ..errors import ModelError
from .attention import attention_for
from .packing import pack
from .pretrained import find_model, load_network, load_processor
from .settings import AdapterSettings, Prompt

_LAYERS_AT = {"attention": "q_proj|k_proj|v_proj|o_proj", "feed-forward": "gate_proj|up_proj|down_proj"}


class VlmCaptioner(nn.Module):
    """Only the adapter's weights train. The image tower is not kept, since the tokens come from a store."""

    def __init__(self, network: Any, processor: Any, end: int, adapter: AdapterSettings | None = None) -> None:
        """`network` is a frozen model of transformers, and `end` is the token that ends an answer."""
        super().__init__()
        network.model.vision_model = network.model.connector = None
        self.network = _with_adapter(network, adapter) if adapter else network
        self.has_adapter = adapter is not None
        self.processor = processor
        self.image_token: int = network.config.image_token_id
        self.end = end

    @classmethod
    def load(cls, name: str, revision: str, hardware: Hardware, adapter: AdapterSettings | None = None) -> Self:
        folder = find_model(name, revision).path
        processor = load_processor(folder)
        network = load_network(folder, hardware.dtype, attention_for(hardware))
        end = processor.tokenizer.convert_tokens_to_ids(processor.end_of_utterance_token)
        return cls(network, processor, end, adapter).to(hardware.device)

    @property
    def device(self) -> torch.device:
        return self.network.get_input_embeddings().weight.device

    def prefix(self, prompt: Prompt) -> np.ndarray:
        """The token ids before the caption, from the model's own chat template and processor."""
        content = [{"type": "image"}, {"type": "text", "text": prompt.question}]
        text = self.processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        if text.count(self.processor.image_token) != 1:
            raise ModelError(f"adapter.prompt cannot hold {self.processor.image_token}, which stands for the picture")
        text += f" {prompt.opening}" if prompt.opening else ""
        return np.array(self.processor(text=text, images=[Image.new("RGB", (8, 8))])["input_ids"][0])

    def tokenize(self, captions: Sequence[str], limit: int) -> list[list[int]]:
        """The tokens to predict. A caption of more than `limit` is cut, and so has no end token."""
        # The template writes a space before an answer. Text that looks like a special token stays text.
        texts = [" " + " ".join(caption.split()) for caption in captions]
        found = self.processor.tokenizer(texts, add_special_tokens=False, split_special_tokens=True)["input_ids"]
        return [[*tokens, self.end] if len(tokens) <= limit else tokens[:limit] for tokens in found]

    def text(self, tokens: Sequence[int], prompt: Prompt) -> str:
        answer = self.processor.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return " ".join((prompt.opening + answer).split())

    def embed_prefix(self, prefix: np.ndarray, images: Tensor) -> Tensor:
        """From each picture's tokens, (pictures, tokens, width), to (pictures, prefix, width)."""
        words = self.embed(to_device(prefix, self.device)).expand(len(images), -1, -1)
        places = to_device(np.flatnonzero(prefix == self.image_token), self.device)
        return words.index_copy(1, places, images.to(words.dtype))

    def embed(self, tokens: Tensor) -> Tensor:
        return self.network.get_input_embeddings()(tokens)

    def forward(self, inputs: Tensor, positions: Tensor, visible: Tensor, cache: Any = None) -> Tensor:
        """The language model's last states. `visible` is (rows, inputs, cached + inputs): what each may attend to."""
        mask = torch.zeros_like(visible, dtype=inputs.dtype).masked_fill_(~visible, torch.finfo(inputs.dtype).min)
        return self.network.get_decoder()(
            inputs_embeds=inputs,
            position_ids=positions,
            attention_mask=mask[:, None],
            cache=cache,
            use_cache=cache is not None,
        ).last_hidden_state

    def logits(self, states: Tensor) -> Tensor:
        return self.network.get_output_embeddings()(states)

    def loss(
        self, prefix: np.ndarray, images: Tensor, captions: Sequence[Sequence[Sequence[int]]], smoothing: float = 0.0
    ) -> Tensor:
        """The sum of the cross-entropy of every token of each picture's captions."""
        from peft.helpers import disable_input_dtype_casting

        packed = pack(captions, len(prefix))
        tokens, positions, visible, sources, targets = (to_device(array, self.device) for array in packed)
        inputs = torch.cat([self.embed_prefix(prefix, images), self.embed(tokens)], dim=1)
        # peft would copy each input to the adapter's float32, only for autocast to copy it back.
        with disable_input_dtype_casting(self.network):
            states = self(inputs, positions, visible).flatten(0, 1)[sources]
        return cross_entropy(self.logits(states), targets, torch.ones(len(targets), device=self.device), smoothing)

    @contextmanager
    def untrained(self) -> Iterator[None]:
        with self.network.disable_adapter() if self.has_adapter else nullcontext():
            yield


def _with_adapter(network: Any, settings: AdapterSettings) -> Any:
    from peft import LoraConfig, get_peft_model

    count = network.config.text_config.num_hidden_layers
    layers = "|".join(map(str, range(count - math.ceil(settings.depth * count), count)))
    names = "|".join(_LAYERS_AT[place] for place in settings.places)
    # A pattern and not a list of names, which would match the image tower's layers too when others load it.
    targets = rf".*text_model\.layers\.({layers})\..*\.({names})"
    return get_peft_model(network, LoraConfig(r=settings.rank, lora_alpha=settings.alpha, target_modules=targets))
