"""The part of `import` that adds another system's results to a store."""

from collections.abc import Sequence
from pathlib import Path

from ..storage.errors import DataError
from .tables import print_notes, shown


def import_results(paths: Sequence[Path], store: str, name: str | None) -> None:
    from ..storage.store import Store
    from ..tasks.runs.results import add_results

    if name is None:
        raise DataError("Name the system that wrote these results: add --name NAME")
    added = add_results(paths, Store.at(store), name)
    print_notes(added.notes)
    for evaluation in added.evaluations:
        print(shown(evaluation.headline()))
    print_notes(dict.fromkeys(caveat for evaluation in added.evaluations for caveat in evaluation.caveats))
