import random
import shutil
import sys

import pytest

from capmill.metrics import align, read_references, read_results

# Nothing here may reach Stanford's server: tests of the download put their own in its place.
NO_SERVER = "file:///no-such-folder/corenlp.zip"


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    monkeypatch.setattr("capmill.metrics.corenlp.URL", NO_SERVER)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in ("CAPMILL_JAVA", "CAPMILL_JAVA_TIMEOUT", "CAPMILL_SPICE_JARS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def official_package():
    pytest.importorskip("pycocoevalcap", reason="needs the java extra")


@pytest.fixture(scope="session")
def java(official_package):
    return shutil.which("java") or pytest.skip("needs Java on the PATH")


@pytest.fixture(scope="session")
def official_scores(official_package):
    """pycocoevalcap's corpus and per-image scores for tokenised captions."""
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge

    def run(candidates, references):
        arguments = dict(enumerate(references)), {i: [c] for i, c in enumerate(candidates)}
        bleu = zip(*Bleu().compute_score(*arguments, verbose=0), strict=True)
        scores = {f"BLEU-{n}": pair for n, pair in enumerate(bleu, 1)}
        return scores | {
            "ROUGE-L": Rouge().compute_score(*arguments),
            "CIDEr": Cider().compute_score(*arguments),
        }

    return run


@pytest.fixture(scope="session")
def official_tokens(java):
    """pycocoevalcap's tokens for groups of captions."""
    from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

    def run(groups):
        wrapped = {i: [{"caption": caption} for caption in group] for i, group in enumerate(groups)}
        return list(PTBTokenizer().tokenize(wrapped).values())

    return run


@pytest.fixture(scope="session")
def coco(shared_data):
    """Two published systems, aligned with the references of val2017."""
    folder = shared_data / "scoring"
    systems = {name: read_results(folder / f"system_{name}.json") for name in "ab"}
    return align(systems, read_references(folder / "captions_val2017.json"))


@pytest.fixture
def random_corpus():
    """Few words, so that n-grams repeat; lengths from empty to beyond one machine word of bits."""

    def make(seed, images=12):
        rng = random.Random(seed)
        words = ["a", "b", "c", "d", "1\xa01/2", "f", "g"][: rng.randint(2, 7)]

        def sentence():
            length = rng.choice([0, 1, 2, 3, 4, 5, 6, 8, 11] * 4 + [63, 64, 65, 130])
            return " ".join(rng.choices(words, k=length))

        references = [[sentence() for _ in range(rng.randint(1, 5))] for _ in range(images)]
        return [sentence() for _ in range(images)], references

    return make


@pytest.fixture
def stand_in_java(monkeypatch, tmp_path, official_package):
    """Names as Java a script that reports `version`, and otherwise runs the Python in `body`."""

    def install(body, version="11.0.2"):
        script = tmp_path / "java"
        script.write_text(
            f"#!{sys.executable} -S\nimport os, sys\n"
            f"if '-version' in sys.argv:\n    print('openjdk version \"{version}\"', file=sys.stderr)\n"
            f"    sys.exit()\n{body}\n"
        )
        script.chmod(0o755)
        monkeypatch.setenv("CAPMILL_JAVA", str(script))

    return install
