"""The baseline: SmolVLM fine-tuned and run by a short script of plain transformers and peft, which uses no store.

It has the best settings that we found for such a script: bfloat16 where that is native, one tile a picture, no gradient
through the image tower, the same adapter and schedule as ours, and a beam of 5 with a length penalty of 1.
"""

import math
import random
from collections.abc import Sequence
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor, get_cosine_schedule_with_warmup

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = [{"type": "image"}, {"type": "text", "text": "Write a short caption for this photo."}]


class StockCaptioner:
    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.processor = AutoProcessor.from_pretrained(MODEL, do_image_splitting=False, size={"longest_edge": 1024})
        self.prompt = self.processor.apply_chat_template(
            [{"role": "user", "content": QUESTION}], add_generation_prompt=True
        )
        attention = {"vision_config": "sdpa", "text_config": "eager" if device.type == "cpu" else "sdpa"}
        base = AutoModelForImageTextToText.from_pretrained(MODEL, dtype=dtype, attn_implementation=attention)
        adapter = LoraConfig(r=16, lora_alpha=32, target_modules=r".*text_model.*\.[qkvo]_proj")
        self.model = get_peft_model(base.to(device), adapter)

    def fine_tune(self, pairs: Sequence[tuple[Path, str]], epochs: int, batch: int = 8, rate: float = 5e-4) -> None:
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        optimizer = torch.optim.AdamW(weights, rate, betas=(0.9, 0.98), weight_decay=0, fused=True)
        steps = epochs * math.ceil(len(pairs) / batch)
        schedule = get_cosine_schedule_with_warmup(optimizer, steps // 10, steps)
        prompt_length = self._inputs([pairs[0][0]], [self.prompt])["input_ids"].shape[1]
        self.model.train()
        for epoch in range(epochs):
            shuffled = random.Random(epoch).sample(pairs, len(pairs))
            for start in range(0, len(pairs), batch):
                files, captions = zip(*shuffled[start : start + batch], strict=True)
                inputs = self._inputs(files, [f"{self.prompt} {caption}<end_of_utterance>" for caption in captions])
                labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)[:, prompt_length - 1 :]
                self.model(**inputs, labels=labels, logits_to_keep=labels.shape[1], use_cache=False).loss.backward()
                torch.nn.utils.clip_grad_norm_(weights, 1.0)
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()

    def caption(self, files: Sequence[Path], batch: int = 8, beam: int = 5) -> list[str]:
        self.model.eval()
        captions = []
        for start in range(0, len(files), batch):
            chosen = files[start : start + batch]
            inputs = self._inputs(chosen, [self.prompt] * len(chosen))
            answers = self.model.generate(**inputs, num_beams=beam, max_new_tokens=32)
            captions += self.processor.batch_decode(
                answers[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True
            )
        return [caption.strip() for caption in captions]

    def _inputs(self, files: Sequence[Path], texts: list[str]) -> dict[str, torch.Tensor]:
        images = [[Image.open(file).convert("RGB")] for file in files]
        inputs = self.processor(text=texts, images=images, padding=True, padding_side="right", return_tensors="pt")
        return inputs.to(self.model.device)
