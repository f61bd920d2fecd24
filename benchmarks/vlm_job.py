"""The whole job of someone with 300 captioned pictures, by the command line: from the folder to the scores.

`python -m benchmarks.vlm_job FOLDER`. FOLDER must be new. The first command is what such a person runs, and scores 30
val pictures. The second scores 250 more, which the first has already built. Both also score the untrained model. Run it
after `vlm` has been used once on the machine, so that no network is downloaded or converted.
"""

import sys
from pathlib import Path

from .commands import capmill
from .flickr_draws import draw, pictures, write_spreadsheet
from .harness import table


def main(folder: Path) -> None:
    source, store = folder / "source", folder / "store"
    folder.mkdir(parents=True)
    write_spreadsheet(draw(300, 1), source / "captions.csv")
    commands = {
        "build --train": ["build", source, "--set", f"source.images={pictures()}", "--stages", "clip", "--train"],
        "evaluate": ["evaluate", "latest", "--split", "test"],
    }
    rows = []
    for name, arguments in commands.items():
        seconds, peak, _ = capmill(*arguments, "--store", store)
        rows.append([name, f"{seconds:.0f}", f"{peak:.1f}"])
    table(["Command", "Seconds", "Peak GB"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
