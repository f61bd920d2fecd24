"""What is tried again. A user's mistake would fail the same way, and a dropped connection may not."""

import logging
import os
import time

from ..tasks.build import jobs
from ..tasks.mistakes import MISTAKES

DELAYS = [1, 10]  # seconds before each further try
_GIVEN_UP = "The shard was tried three times."
log = logging.getLogger(__name__)


def may_pass(error: object) -> bool:
    # Under torchrun the other ranks have failed or moved on, so this one would wait for them for ever.
    one_of_several_ranks = "LOCAL_RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"
    given_up = _GIVEN_UP in getattr(error, "__notes__", ())
    return not (isinstance(error, MISTAKES) or given_up or one_of_several_ranks)


def run_shard(job: jobs.Job, advance: jobs.Advance) -> jobs.Done:
    """Each shard has tries of its own, so that a stage of hours outlives more than a few dropped connections."""
    delays = list(DELAYS)
    while True:
        try:
            return jobs.run_job(job, advance)
        except Exception as error:
            if not may_pass(error):
                raise
            if not delays:
                error.add_note(_GIVEN_UP)
                raise
            log.warning("%s: %s. Trying the shard again in %d s", job.step.stage, error, delays[0])
        time.sleep(delays.pop(0))
