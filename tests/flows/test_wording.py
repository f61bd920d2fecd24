import pytest

from capmill.flows.pace import Pace
from capmill.flows.remedies import for_deployment


@pytest.mark.parametrize(
    ("message", "worded"),
    [
        ("Name it with --set source.caption_column=label", 'Name it with settings.source.caption_column = "label" @'),
        ("Use --set xe.batch=4.", "Use train.xe.batch = 4 @."),
        (
            "Use --set tag.tagger=stanza, or leave tag out of --stages",
            'Use settings.tag.tagger = "stanza" @, or leave tag out of the stages @',
        ),
        ("Run: capmill build --store DIR --stages clip", "Build with clip among the stages @"),
        ("If you trust it, add --code blur", 'If you trust it, add code = ["blur"] to the dataset @'),
        ("or use --recipe portable", 'or use recipe = "portable" @'),
        ("Add --skip-trained", "Run again with skip_trained turned on in the form of a custom run"),
        ("No image meets the condition of --where", "No image meets the condition of the form's where"),
        (
            "Run: capmill build --store DIR --stages concepts --refit-concepts",
            "Build with refit_concepts turned on in the form of a custom run",
        ),
        ("Make one with: capmill train auto --store DIR", "Make one by running train"),
        ("Choose another --name", "Choose another name in the form"),
        ("Make one with: capmill build SOURCE --store /a b", "Make one by running build-features"),
    ],
)
def test_a_remedy_names_what_an_operator_can_change(message, worded):
    assert for_deployment(message) == worded.replace("@", "in capmill.toml")
    assert for_deployment(for_deployment(message)) == for_deployment(message)


@pytest.mark.parametrize(
    "message", ["List them with: capmill snapshots --store /a", "`capmill status --verify` names it", "my--name.jpg"]
)
def test_other_commands_and_file_names_stay_as_they_are(message):
    assert for_deployment(message) == message


def test_a_compute_setting_goes_in_the_table_of_the_work_that_failed():
    message = "Use --set compute.device=cpu"
    assert "settings.compute" in for_deployment(message) and "train.compute" in for_deployment(message, True)


def test_the_time_left_counts_only_this_attempts_work(monkeypatch):
    pace, clock = Pace(), iter([0, 60, 9000])
    with monkeypatch.context() as patch:
        patch.setattr("capmill.flows.pace.time", type("Clock", (), {"monotonic": lambda: next(clock)}))
        lines = [pace.describe("xe", done, 2000) for done in (1000, 1100, 2000)]
    assert lines == ["xe: 1,000 of 2,000", "xe: 1,100 of 2,000, 9 min left", "xe: 2,000 of 2,000"]
