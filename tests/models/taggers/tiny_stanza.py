"""A real Stanza tagger, trained in seconds on a toy treebank."""

import itertools
import json

import pytest

TINY = ["--no_char", "--lr", "0.02", "--dropout", "0", "--word_dropout", "0", "--max_steps", "100"] + [
    argument
    for width in ("hidden", "word_emb", "tag_emb", "deep_biaff_hidden", "composite_deep_biaff_hidden")
    for argument in (f"--{width}_dim", "32")
]


def toy_treebank():
    """`waves` is a noun or a verb by its place. The two tag sets disagree on `There`, `up` and `while`."""
    subjects = ["A/DET/DT dog/NOUN/NN", "The/DET/DT man/NOUN/NN", "Anna/PROPN/NNP", "There/PRON/EX"]
    verbs = ["waves/VERB/VBZ", "is/AUX/VBZ", "picks/VERB/VBZ up/ADP/RP", "runs/VERB/VBZ on/ADP/IN"]
    objects = [
        "the/DET/DT waves/NOUN/NNS",
        "his/PRON/PRP$ red/ADJ/JJ -/PUNCT/HYPH ball/NOUN/NN",
        "two/NUM/CD",
    ]
    endings = ["./PUNCT/.", "and/CCONJ/CC runs/VERB/VBZ fast/ADV/RB", "while/SCONJ/IN wow/INTJ/UH"]
    text = ""
    for parts in itertools.product(subjects, verbs, objects, endings):
        for number, word in enumerate(" ".join(parts).split(), 1):
            form, upos, xpos = word.split("/")
            text += f"{number}\t{form}\t{form}\t{upos}\t{xpos}\t_\t{number - 1}\tdep\t_\t_\n"
        text += "\n"
    return text


def train_stanza(folder, treebank, options=TINY, languages=("en",)):
    """Fills `folder` as `stanza.download` would, with the same model under each language."""
    from stanza.models import tagger

    data, model = folder / "treebank.conllu", folder / "tiny.pt"
    data.write_text(treebank, encoding="utf-8")
    steps = options[options.index("--max_steps") + 1]
    files = ["--train_file", data, "--eval_file", data, "--save_dir", folder, "--save_name", model.name]
    fixed = ["--mode", "train", "--shorthand", "en_toy", "--no_pretrain", "--cpu", "--eval_interval", steps]
    tagger.main([*map(str, files), *fixed, "--batch_size", "32", *options])
    package = {"tokenize": "tiny", "pos": "tiny"}
    entry = {"tokenize": {"tiny": {}}, "pos": {"tiny": {}}, "packages": {"default": package}}
    (folder / "resources.json").write_text(json.dumps(dict.fromkeys(languages, entry)))
    for language in languages:
        (folder / language / "pos").mkdir(parents=True)
        (folder / language / "pos" / model.name).write_bytes(model.read_bytes())
    return folder


@pytest.fixture(scope="session")
def stanza_folder(tmp_path_factory):
    return train_stanza(tmp_path_factory.mktemp("stanza"), toy_treebank(), languages=("en", "de"))
