"""Pairs predictions with references by image id, and reports whatever does not pair up."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from .coco import ImageId
from .errors import MetricError

Captions = Sequence[tuple[ImageId, str]]


@dataclass(frozen=True)
class Alignment:
    """The images that have references and a prediction from every system, in the references' order."""

    image_ids: list[ImageId]
    systems: dict[str, list[str]]
    references: list[list[str]]
    notes: list[str]
    """What was left out or matched loosely, in sentences for the user."""


def align(systems: Mapping[str, Captions], references: Captions) -> Alignment:
    """Takes (image id, caption) pairs. An id typed as text matches the same number: "000042" is 42."""
    groups = group_references(references)
    names = {_key(image_id): image_id for image_id in groups}
    notes: list[str] = []
    indexed = {system: _index(system, captions, names, notes) for system, captions in systems.items()}
    shared = [key for key in names if all(key in captions for captions in indexed.values())]
    if not shared:
        raise MetricError(f"{' and '.join(systems)} have no image in common. Use results for the same split.")
    lacking = "no prediction" if len(systems) == 1 else "no prediction from at least one system"
    notes += _note(f"Not scored, with references but {lacking}", _without(names, set(shared)))
    return Alignment(
        [names[key] for key in shared],
        {system: [captions[key] for key in shared] for system, captions in indexed.items()},
        [groups[names[key]] for key in shared],
        notes,
    )


def group_references(references: Captions) -> dict[ImageId, list[str]]:
    """The captions of each image, under its id as first written."""
    names: dict[ImageId, ImageId] = {}
    groups: dict[ImageId, list[str]] = {}
    for image_id, caption in references:
        groups.setdefault(names.setdefault(_key(image_id), image_id), []).append(caption)
    return groups


def _key(image_id: ImageId) -> ImageId:
    return int(image_id) if isinstance(image_id, str) and image_id.strip().isdecimal() else image_id


def _without(names: Mapping[ImageId, ImageId], kept: set[ImageId]) -> list[ImageId]:
    return [name for key, name in names.items() if key not in kept]


def _index(
    system: str, captions: Captions, names: Mapping[ImageId, ImageId], notes: list[str]
) -> dict[ImageId, str]:
    """One system's caption for each image that has references. Adds to `notes`."""
    found: dict[ImageId, str] = {}
    unknown, retyped, repeated, conflicting = [], [], [], []
    for image_id, caption in captions:
        key = _key(image_id)
        if key not in names:
            unknown.append(image_id)
        elif key in found:
            (repeated if found[key] == caption else conflicting).append(image_id)
        else:
            found[key] = caption
            if image_id != names[key]:
                retyped.append(image_id)
    if conflicting:
        raise MetricError(
            f"{system} has duplicate predictions with different captions for {_listed(conflicting)}. "
            "Keep one caption for each image."
        )
    if not found:
        raise MetricError(
            f"No prediction in {system} has references. It names {_listed(unknown)}, and the references name "
            f"{_listed(names.values())}. Check that both cover the same split and use the same ids."
        )
    notes += _note(f"{system}: not scored, with a prediction but no references", unknown)
    notes += _note(f"{system}: duplicate predictions with the same caption, scored once", repeated)
    notes += _note(f"{system}: ids typed as text were matched with the same numbers", retyped)
    notes += _note(
        f"{system}: empty captions, scored as they are", [names[k] for k in found if not found[k].strip()]
    )
    return found


def _note(text: str, image_ids: Sequence[ImageId]) -> list[str]:
    return [f"{text}: {_listed(image_ids)}."] if image_ids else []


def _listed(image_ids: Iterable[ImageId]) -> str:
    distinct = list(dict.fromkeys(image_ids))
    examples = ", ".join(map(repr, distinct[:3])) + (", ..." if len(distinct) > 3 else "")
    return f"{len(distinct):,} image{'' if len(distinct) == 1 else 's'} ({examples})"
