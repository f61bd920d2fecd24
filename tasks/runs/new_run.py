"""Fills a new run's folder with all that it pins."""

import logging
from dataclasses import replace

import pyarrow as pa

from ...storage.runs import Run
from .intent import Intent
from .rerank import patches_as_judge
from .selection import pin_selection
from .trained import marks_of, recognise, trained_marks

PARENT_WEIGHTS = "start.safetensors"
log = logging.getLogger(__name__)


def create_run(run: Run, intent: Intent) -> None:
    """Everything that the run pins is written first, and `run.json` last."""
    record, parent = intent.record, intent.parent
    if intent.settings.decode.has_shortlist:
        patches_as_judge(record.features)  # so that it fails now, and not after training
    run.save_words([])  # unless its family has a list
    widths = intent.family.pin(run, intent)
    if record.condition:
        pin_selection(run, intent.train.examples)
    trained = [marks_of(intent.train)]
    caveats = [record.caveat]
    if parent:
        run.folder.write(PARENT_WEIGHTS, parent.run.read_bytes(parent.run.checkpoint()))
        trained.append(trained_marks(parent))
        if count := int(recognise(trained[-1], intent.validation).trained.sum()):
            caveats.append(f"{parent.run.name}, which it starts from, trained on {count:,} of its validation images.")
        if parent.record.cleaning != record.cleaning:
            log.info(
                "%s learnt words cleaned by the %s rule. This run keeps them, and learns those of the %s rule",
                *(parent.run.name, parent.record.cleaning, record.cleaning),
            )
    run.save_table("trained", pa.concat_tables(trained))
    run.save_record(replace(record, widths=widths, caveat=" ".join(filter(None, caveats)) or None))
