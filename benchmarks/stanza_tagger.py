"""The batched Stanza tagger beside one Stanza call a caption, on Flickr8k's captions.

Run from the checkout: python -m benchmarks.stanza_tagger [--folder STANZA_MODELS]
Without a folder it times a tagger of Stanza's default size, briefly trained on EWT, with no character
language model or word vectors. That model is for timing alone.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

from capmill.models.device import Hardware
from capmill.models.taggers.stanza_tagger import StanzaTagger
from tests.models.taggers.tiny_stanza import train_stanza


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--captions", type=int, default=2000)
    options = parser.parse_args()
    data = Path(os.environ["CAPMILL_TEST_DATA"])
    lines = next(data.glob("flickr8k/**/Flickr8k.token.txt")).read_text(encoding="utf-8").splitlines()
    sentences = [line.split()[1:] for line in lines[: options.captions]]
    treebank = (data / "ud/en_ewt-ud-dev.conllu").read_text(encoding="utf-8")
    hardware = Hardware.choose()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or train_stanza(Path(scratch), treebank, ["--max_steps", "30"])
        tagger = StanzaTagger("en", folder, hardware)

    tagger(sentences[:50])
    start = time.perf_counter()
    looped = [tagger([words])[0] for words in sentences]
    middle = time.perf_counter()
    batched = tagger(sentences)
    loop, batch = middle - start, time.perf_counter() - middle
    same = sum(one == other for one, other in zip(looped, batched, strict=True))
    print(f"a call a caption: {len(sentences) / loop:.0f} captions/s on {hardware.device}")
    print(f"batched: {len(sentences) / batch:.0f} captions/s, {loop / batch:.1f} times as fast")
    print(f"the same tags for {same} of {len(sentences)} captions")


if __name__ == "__main__":
    main()
