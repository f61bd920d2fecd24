"""The one image loader. Pictures come out in RGB, as a viewer shows them."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageOps

from .folder import Folder

MAX_PIXELS = 120_000_000
MAX_BYTES = 512 * 2**20
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "AVIF")
SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".gif", ".bmp", ".avif")
_TURNED_SIDEWAYS = (5, 6, 7, 8)

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableError(Exception):
    """The message is the reason, fit for `rejects`."""


def read_image(folder: Folder, path: str) -> bytes:
    try:
        with folder.open(path) as file:
            if file.seek(0, io.SEEK_END) > MAX_BYTES:
                raise UnreadableError(f"the file is larger than {MAX_BYTES // 2**20} MiB")
            file.seek(0)
            return file.read()
    except FileNotFoundError:
        raise UnreadableError("the file is missing") from None
    except (PermissionError, IsADirectoryError) as error:
        raise UnreadableError(f"the file cannot be read: {error.strerror}") from None


def load_image(content: bytes) -> Image.Image:
    with _opened(content) as image:
        ImageOps.exif_transpose(image, in_place=True)
        image.load()
        return _to_rgb(image)


def measure_image(content: bytes) -> tuple[int, int]:
    """The upright (width, height). It reads the whole picture, a JPEG at an eighth of its size, to find damage."""
    with _opened(content) as image:
        size, orientation = image.size, image.getexif().get(ExifTags.Base.Orientation)
        if image.format not in ("JPEG", "MPO"):
            return load_image(content).size
        image.draft(None, (1, 1))
        image.load()
        return (size[1], size[0]) if orientation in _TURNED_SIDEWAYS else size


@contextmanager
def _opened(content: bytes) -> Iterator[Image.Image]:
    if not content:
        raise UnreadableError("the file is empty")
    too_large = f"the picture has more than {MAX_PIXELS:,} pixels"
    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise UnreadableError(too_large)
        yield image
    except Image.DecompressionBombError:
        raise UnreadableError(too_large) from None
    except Image.UnidentifiedImageError:
        raise UnreadableError(f"the file is not a picture in a known format ({', '.join(FORMATS)})") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UnreadableError(f"the picture is damaged: {error}") from None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow clips deep pixels to 255 instead of scaling them.
        scale = 255 if image.mode == "F" else 1 / 257
        image = Image.fromarray((np.asarray(image, np.float32) * scale).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
