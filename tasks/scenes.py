"""Draws captioned scenes, so that the demo and the tests need no dataset."""

import json
import math
import random
from collections.abc import Callable
from pathlib import Path

from PIL import Image, ImageDraw

from ..storage.outputs import check_output, write_output

_WIDTH, _HEIGHT, _SMOOTHING = 256, 224, 2
COLOURS = {"red": "#d62828", "blue": "#1d4ed8", "yellow": "#facc15", "purple": "#7e22ce", "orange": "#f97316"}
# The sky's colour, and the ground's.
PLACES = {
    "on the grass": ("#a5d8ff", "#4caf50"),
    "in the snow": ("#c3cdd9", "#ffffff"),
    "in the desert": ("#ffe8b3", "#d9a55b"),
    "at night": ("#0b1033", "#1b2a22"),
}
_SENTENCES = (
    "A {colour} {thing} {place}.",
    "There is a {colour} {thing} {place}.",
    "A {size} {colour} {thing} {place}.",
    "A drawing of a {colour} {thing} {place}.",
    "The {size} {thing} {place} is {colour}.",
)

# A part is a shape, its points on a square from -1 to 1, and its colour if that is not the thing's own.
type Part = tuple[str, list[tuple[float, float]], str | None]


def _star() -> list[Part]:
    reach = [(1 if n % 2 == 0 else 0.42, math.pi * n / 5) for n in range(10)]
    return [("polygon", [(r * math.sin(angle), -r * math.cos(angle)) for r, angle in reach], None)]


def _flower() -> list[Part]:
    centres = [(0.4 * math.sin(math.pi * n / 3), 0.4 * math.cos(math.pi * n / 3) - 0.35) for n in range(6)]
    petals: list[Part] = [("ellipse", [(x - 0.22, y - 0.22), (x + 0.22, y + 0.22)], None) for x, y in centres]
    stem: Part = ("rectangle", [(-0.04, 0), (0.04, 1)], "#166534")
    return [stem, *petals, ("ellipse", [(-0.2, -0.55), (0.2, -0.15)], "#78350f")]


THINGS: dict[str, Callable[[], list[Part]]] = {
    "star": _star,
    "flower": _flower,
    "house": lambda: [
        ("rectangle", [(-0.75, -0.1), (0.75, 1)], None),
        ("polygon", [(-1, -0.1), (0, -0.95), (1, -0.1)], None),
        ("rectangle", [(-0.5, 0.3), (-0.1, 1)], "#3f2a14"),
        ("rectangle", [(0.15, 0.15), (0.55, 0.55)], "#e0f2fe"),
    ],
    "car": lambda: [
        ("polygon", [(-1, 0.7), (-1, 0.2), (-0.6, 0.1), (-0.4, -0.35), (0.35, -0.35), (0.6, 0.1), (1, 0.2),
                     (1, 0.7)], None),
        ("polygon", [(-0.45, 0.1), (-0.3, -0.22), (0.27, -0.22), (0.45, 0.1)], "#e0f2fe"),
        ("ellipse", [(-0.78, 0.48), (-0.3, 0.96)], "#111111"),
        ("ellipse", [(0.3, 0.48), (0.78, 0.96)], "#111111"),
    ],
    "balloon": lambda: [
        ("rectangle", [(-0.015, 0.2), (0.015, 1)], "#888888"),
        ("ellipse", [(-0.55, -1), (0.55, 0.3)], None),
        ("polygon", [(0, 0.25), (-0.1, 0.42), (0.1, 0.42)], None),
    ],
    "umbrella": lambda: [
        ("rectangle", [(-0.035, -0.2), (0.035, 1)], "#888888"),
        ("polygon", [(math.cos(math.pi * n / 12), -0.85 * math.sin(math.pi * n / 12)) for n in range(13)], None),
    ],
}  # fmt: skip


def draw_scene(seed: int) -> tuple[Image.Image, list[str]]:
    chance = random.Random(seed)
    thing, colour, place = (chance.choice(list(options)) for options in (THINGS, COLOURS, PLACES))
    size = chance.choice(["small", "big"])
    width, height = _WIDTH * _SMOOTHING, _HEIGHT * _SMOOTHING
    image = Image.new("RGB", (width, height), PLACES[place][0])
    pen = ImageDraw.Draw(image)
    horizon = chance.uniform(0.55, 0.7) * height
    pen.rectangle((0, horizon, width, height), PLACES[place][1])
    for _ in range(40 if place in ("at night", "in the snow") else 0):
        pen.circle((chance.uniform(0, width), chance.uniform(0, horizon)), chance.uniform(2, 4), "white")
    reach = height * (chance.uniform(0.16, 0.21) if size == "small" else chance.uniform(0.34, 0.42))
    x, y = chance.uniform(0.4, 0.6) * width, chance.uniform(0.85, 0.95) * height - reach
    for shape, points, fill in THINGS[thing]():
        corners = [(x + reach * across, y + reach * down) for across, down in points]
        getattr(pen, shape)(corners, fill or COLOURS[colour], "#222222", 2)
    sentences = [text.format(colour=colour, thing=thing, place=place, size=size) for text in _SENTENCES]
    return image.reduce(_SMOOTHING), [
        text.replace("A orange", "An orange").replace(" a orange", " an orange") for text in sentences
    ]


def write_scenes(folder: Path, count: int) -> None:
    """In COCO's layout. The same count always gives the same files, and a larger one adds to them."""
    check_output(folder / "captions.json", _lists_scenes)
    images, annotations = [], []
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for number in range(count):
        image, captions = draw_scene(number)
        images.append({"id": number, "file_name": f"scene_{number:04}.jpg"})
        if not (path := folder / "images" / images[-1]["file_name"]).exists():
            image.save(path, quality=90)
        annotations += [{"image_id": number, "caption": caption} for caption in captions]
    write_output(
        folder / "captions.json", json.dumps({"images": images, "annotations": annotations}).encode(), _lists_scenes
    )


def _lists_scenes(content: bytes) -> bool:
    return content.startswith(b'{"images": [{"id": 0, "file_name": "scene_0000.jpg"}')
