"""Pairs predictions with references by image id, and reports whatever does not pair up."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from unicodedata import is_normalized

from .coco import ImageId
from .errors import MetricError
from .image_names import ImageNames

type Captions = Sequence[tuple[ImageId, str]]


@dataclass(frozen=True)
class Alignment:
    """The images that have references and a prediction from every system, in the references' order."""

    image_ids: list[ImageId]
    systems: dict[str, list[str]]
    references: list[list[str]]
    notes: list[str]
    """What was left out or matched loosely, in sentences for the user."""


def align(
    systems: Mapping[str, Captions], references: Captions, file_names: Mapping[ImageId, str] | None = None
) -> Alignment:
    """Takes (image id, caption) pairs. A prediction may name its picture's path instead of an id."""
    groups = group_references(references)
    names = ImageNames(groups.keys(), file_names or {})
    notes: list[str] = []
    indexed = {system: _index(system, captions, names, notes) for system, captions in systems.items()}
    shared = [image for image in groups if all(image in captions for captions in indexed.values())]
    if not shared:
        raise MetricError(f"{' and '.join(systems)} have no image in common. Use results for the same split.")
    scored = set(shared)
    lacking = "no prediction" if len(systems) == 1 else "no prediction from at least one system"
    notes += _note(f"Not scored, with references but {lacking}", [i for i in groups if i not in scored])
    notes += _note(
        "Text not in Unicode form NFC is scored as written, so its accents may not match",
        [i for i in shared if not is_normalized("NFC", " ".join(groups[i] + [c[i] for c in indexed.values()]))],
    )
    return Alignment(
        shared,
        {system: [captions[image] for image in shared] for system, captions in indexed.items()},
        [groups[image] for image in shared],
        notes,
    )


def group_references(references: Captions) -> dict[ImageId, list[str]]:
    """The captions of each image. A file that has both 42 and "42" means one image."""
    spellings: dict[str, ImageId] = {}
    groups: dict[ImageId, list[str]] = {}
    for image_id, caption in references:
        if image_id not in groups:
            image_id = spellings.setdefault(str(image_id), image_id)
        groups.setdefault(image_id, []).append(caption)
    return groups


def _index(system: str, captions: Captions, names: ImageNames, notes: list[str]) -> dict[ImageId, str]:
    """One system's caption for each image that has references. Adds to `notes`."""
    found: dict[ImageId, str] = {}
    unknown, retyped, repeated, conflicting = [], [], [], []
    for image_id, caption in captions:
        by_id = names.by_id(image_id)
        image = names.by_path(image_id) if by_id is None else by_id
        if image is None:
            unknown.append(image_id)
        elif image in found:
            (repeated if found[image] == caption else conflicting).append(image_id)
        else:
            found[image] = caption
            if by_id is not None and image_id != image:
                retyped.append(image_id)
    if conflicting:
        raise MetricError(
            f"{system} has duplicate predictions with different captions for {_listed(conflicting)}. "
            "Keep one caption for each image."
        )
    if not found:
        raise MetricError(
            f"No prediction in {system} has references. It names {_listed(unknown)}, and the references name "
            f"{_listed(names.image_ids)}. Check that both cover the same split and use the same ids."
        )
    notes += _note(f"{system}: not scored, with a prediction but no references", unknown)
    notes += _note(f"{system}: duplicate predictions with the same caption, scored once", repeated)
    notes += _note(f"{system}: ids typed as text were matched with the same numbers", retyped)
    notes += _note(f"{system}: empty captions, scored as they are", [i for i in found if not found[i].strip()])
    return found


def _note(text: str, image_ids: Sequence[ImageId]) -> list[str]:
    return [f"{text}: {_listed(image_ids)}."] if image_ids else []


def _listed(image_ids: Iterable[ImageId]) -> str:
    distinct = list(dict.fromkeys(image_ids))
    examples = ", ".join(map(repr, distinct[:3])) + (", ..." if len(distinct) > 3 else "")
    return f"{len(distinct):,} image{'' if len(distinct) == 1 else 's'} ({examples})"
