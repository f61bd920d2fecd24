"""Writes a `vlm` run as a folder that plain transformers and peft load, and that capmill still uses as a run."""

import tempfile
from pathlib import Path

from ...storage.folder import Folder
from ...storage.outputs import check_new
from ..runs.stored import StoredRun
from ..runs.vlm import base_of, prompt_of, trained_model

_README = """\
---
base_model: {base!r}
library_name: peft
pipeline_tag: image-text-to-text
---

A LoRA adapter that writes captions, trained with capmill. It expects this prompt, and each picture as one tile.

```python
from peft import PeftModel
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor, GenerationConfig


def captioner(folder, dtype="float32"):
    base = AutoModelForImageTextToText.from_pretrained({base!r}, revision={revision!r}, dtype=dtype)
    model = PeftModel.from_pretrained(base, folder)
    processor = AutoProcessor.from_pretrained(folder)
    decoding = GenerationConfig.from_pretrained(folder)
    question = [{{"type": "image"}}, {{"type": "text", "text": {prompt!r}}}]
    text = processor.apply_chat_template([{{"role": "user", "content": question}}], add_generation_prompt=True)

    def caption(path):
        inputs = processor(text=text, images=[Image.open(path).convert("RGB")], return_tensors="pt")
        answer = model.generate(**inputs, generation_config=decoding)[0, inputs["input_ids"].shape[1] :]
        return processor.decode(answer, skip_special_tokens=True, clean_up_tokenization_spaces=False).strip()

    return caption
```

Its captions are those of `capmill caption FOLDER PICTURE --set decode.rerank=0`.
Without that setting, capmill may go on to choose among several captions with CLIP.
"""


def export_adapter(stored: StoredRun, destination: Folder, checkpoint: str = "best") -> None:
    from transformers import GenerationConfig

    from ...models.device import Hardware

    check_new(destination.url)
    model = trained_model(stored, checkpoint, Hardware.choose("cpu", "bfloat16"))  # the adapter itself is float32
    base, revision = base_of(stored)
    hub_revision = None if Path(base).is_absolute() else revision
    decode = stored.settings.decode
    # "never" is the stopping rule of our own beam search: it goes on until no open beam can do better.
    beams = {"num_beams": decode.beam, "length_penalty": decode.length_penalty, "early_stopping": "never"}
    sampling = {"do_sample": True, "temperature": decode.temperature, "top_k": 0}
    decoding = GenerationConfig(
        **(sampling if decode.temperature else beams if decode.beam > 1 else {}),
        min_new_tokens=1,
        max_new_tokens=decode.max_words + 1,
        eos_token_id=model.end,
        pad_token_id=model.processor.tokenizer.pad_token_id,
    )
    adapter = model.network.peft_config["default"]
    adapter.base_model_name_or_path = base  # and not this machine's cache of it
    adapter.revision = hub_revision
    with tempfile.TemporaryDirectory() as scratch:
        model.network.save_pretrained(scratch, save_embedding_layers=False)
        model.processor.save_pretrained(scratch)
        decoding.save_pretrained(scratch)
        readme = _README.format(base=base, revision=hub_revision, prompt=prompt_of(stored).question)
        Path(scratch, "README.md").write_text(readme, "utf-8")
        stored.run.export(destination, checkpoint)
        for file in Path(scratch).iterdir():
            destination.write(file.name, file.read_bytes())
