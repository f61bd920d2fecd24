import json

import pytest
import typer
from typer.testing import CliRunner

from capmill import metrics
from capmill.cli.compare import print_comparison
from capmill.cli.score import score

REFERENCES = {1: ["A dog runs on a beach.", "A dog."], 2: ["Two cats sleep on a sofa."], 3: ["A red bus."]}
CAPTIONS = {1: "a dog runs", 2: "two cats\r\nsleep", 3: ""}
EXPECTED = metrics.score(list(CAPTIONS.values()), list(REFERENCES.values()))


@pytest.fixture
def run(tmp_path, monkeypatch):
    app = typer.Typer()
    app.command()(score)
    monkeypatch.chdir(tmp_path)
    annotations = [{"image_id": i, "caption": text} for i, texts in REFERENCES.items() for text in texts]
    (tmp_path / "refs.json").write_text(json.dumps({"annotations": annotations}))

    def invoke(captions, *options):
        rows = [{"image_id": i, "caption": text} for i, text in captions.items()]
        (tmp_path / "results.json").write_text(json.dumps(rows))
        return CliRunner().invoke(app, ["results.json", "refs.json", *options], catch_exceptions=False)

    return invoke


def test_json_is_one_object_and_notes_go_to_standard_error(run):
    result = run({str(i): text for i, text in CAPTIONS.items()} | {9: "stray"}, "--json")
    notes = result.stderr.splitlines()
    assert json.loads(result.stdout) == EXPECTED.corpus | {
        "images": 3,
        "signature": EXPECTED.signature,
        "notes": notes,
    }
    assert "no references: 1 image (9)" in notes[0]
    assert "typed as text" in notes[1]


def test_the_table_has_the_chosen_metrics_the_count_and_the_signature(run):
    output = run(CAPTIONS, "--metrics", "CIDEr, rouge").stdout
    assert output.split()[4:8] == [
        "ROUGE-L",
        f"{EXPECTED.corpus['ROUGE-L']:.4f}",
        "CIDEr",
        f"{EXPECTED.corpus['CIDEr']:.4f}",
    ]
    assert "Scored 3 images. capmill:1|rouge+cider|" in output


def test_per_image_scores(run):
    rows = json.loads(run(CAPTIONS, "--per-image", "--json").stdout)["per_image"]
    assert {row["image_id"]: row["CIDEr"] for row in rows} == dict(enumerate(EXPECTED.per_image["CIDEr"], 1))
    assert run(CAPTIONS, "--per-image").stdout.splitlines()[4].split() == ["3"] + ["0.0000"] * 6


def test_one_image_needs_a_fixed_idf(run):
    assert "--idf" in run({1: CAPTIONS[1]}).stderr
    result = run({1: CAPTIONS[1]}, "--idf", "refs.json", "--json")
    assert json.loads(result.stdout)["CIDEr"] == pytest.approx(EXPECTED.per_image["CIDEr"][0])
    assert "--idf" not in result.stderr


def test_an_unknown_metric_is_reported_before_the_files_are_read(run):
    with pytest.raises(metrics.MetricError, match="no metric called 'wer'"):
        run({}, "--metrics", "wer")


def test_a_comparison_prints_as_a_table_or_as_json(capsys):
    references = list(REFERENCES.values()) * 5
    systems = {"old": ["nothing"] * 15, "new": [group[0] for group in references]}
    comparison = metrics.compare(systems, references, ["rouge"])
    print_comparison(comparison, as_json=False)
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "ROUGE-L new 1.0000 1.0000 to 1.0000" in rows
    assert f"ROUGE-L new - old +1.0000 +1.0000 to +1.0000 {comparison.differences[0].p_adjusted:.4f} yes" in rows
    print_comparison(comparison, as_json=True)
    printed = json.loads(capsys.readouterr().out)
    assert (printed["images"], printed["differences"][0]["value"]) == (15, 1)
