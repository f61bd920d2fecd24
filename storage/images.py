"""The one image loader. Pictures come out in RGB, as a viewer shows them."""

import io
import re
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageCms

from .folder import Folder
from .keys import key_of

MAX_PIXELS = 120_000_000
MAX_BYTES = 512 * 2**20
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "AVIF")
SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".gif", ".bmp", ".avif", ".heic", ".heif")
_TURNED_SIDEWAYS = (5, 6, 7, 8)
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_IN_TAR = re.compile(r"(.+?\.tar)/.+@(\d+)\+(\d+)", re.IGNORECASE | re.DOTALL)
_IN_PARQUET = re.compile(r"(.+?\.parquet)/(.+)@(\d+)#([0-9a-f]{32})", re.IGNORECASE | re.DOTALL)
# Pillow's decoders raise all of these for damaged files.
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError, RuntimeError, struct.error)
# Above this many pixels, threads decode one picture at a time, which caps the memory that they take together.
_LARGE, _ONE_AT_A_TIME = 16_000_000, threading.Lock()

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # about damaged EXIF, which is ignored


class UnreadableError(Exception):
    """The message is the reason, fit for `rejects`."""


class Examined(NamedTuple):
    """What a store records of a picture that can be used."""

    key: str
    width: int | None
    height: int | None


def path_in_tar(tar: str, name: str, offset: int, size: int) -> str:
    """A path from which `read_image` fetches a tar's member with one read."""
    return f"{tar}/{name}@{offset}+{size}"


def path_in_parquet(file: str, column: str, row_group: int, key: str) -> str:
    """A path from which `read_image` fetches a picture whose bytes are in a Parquet file."""
    return f"{file}/{column}@{row_group}#{key}"


def read_image(folder: Folder, path: str) -> bytes:
    """An object store's outage is no fault of the picture, so it stays an `UnreachableError`."""
    try:
        if member := _IN_TAR.fullmatch(path):
            start = int(member[2])
            return folder.read(member[1], start, start + within_limit(int(member[3])))
        if cell := _IN_PARQUET.fullmatch(path):
            return _read_from_parquet(folder, *cell.groups())
        within_limit(folder.size(path))
        return folder.read(path)
    except (FileNotFoundError, NotADirectoryError):
        raise UnreadableError("the file is missing") from None
    except (PermissionError, IsADirectoryError) as error:
        raise UnreadableError(f"the file cannot be read: {error.strerror}") from None


def examine(content: bytes) -> Examined | str:
    """A picture's key and size, or the reason why it cannot be used."""
    try:
        return Examined(key_of(content), *measure_image(content))
    except UnreadableError as error:
        return str(error)


def load_image(content: bytes) -> Image.Image:
    """The first frame, upright, on white."""
    with _opened(content) as image:
        image.load()
        turn, rgb = _UPRIGHT.get(_orientation(image)), _to_rgb(image)
        return rgb if turn is None else rgb.transpose(turn)


def measure_image(content: bytes) -> tuple[int, int]:
    """The upright (width, height). It reads the whole picture, a JPEG at an eighth of its size, to find damage."""
    with _opened(content) as image:
        size = image.size
        reduced = image.draft(None, (1, 1))
        image.load()
        width, height = size if reduced else image.size
        return (height, width) if _orientation(image) in _TURNED_SIDEWAYS else (width, height)


def within_limit(size: int) -> int:
    if size > MAX_BYTES:
        raise UnreadableError(f"the file is larger than {MAX_BYTES // 2**20} MiB")
    return size


def _read_from_parquet(folder: Folder, file: str, column: str, row_group: str, key: str) -> bytes:
    from .parquet_pictures import read_picture

    content = read_picture(folder, file, column, int(row_group), key)
    if content is None:
        raise UnreadableError("the file no longer holds this picture")
    return content


@cache
def _with_heif() -> tuple[str, ...]:
    """The plugin is loaded only when a file may need it. It turns pictures upright itself."""
    import pillow_heif

    pillow_heif.register_heif_opener()
    return (*FORMATS, "HEIF")


@contextmanager
def _opened(content: bytes) -> Iterator[Image.Image]:
    if not content:
        raise UnreadableError("the file is empty")
    too_large = f"the picture has more than {MAX_PIXELS:,} pixels"
    try:
        image = Image.open(io.BytesIO(content), formats=_with_heif() if content[4:8] == b"ftyp" else FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise UnreadableError(too_large)
        with _ONE_AT_A_TIME if image.width * image.height > _LARGE else nullcontext():
            yield image
    except Image.DecompressionBombError:
        raise UnreadableError(too_large) from None
    except Image.UnidentifiedImageError:
        raise UnreadableError(f"the file is not a picture in a known format ({', '.join(FORMATS)}, HEIC)") from None
    except _DAMAGE as error:
        raise UnreadableError(f"the picture is damaged: {error}") from None


def _orientation(image: Image.Image) -> int:
    """Ask after loading, which turns a TIFF itself. As in a viewer, damaged EXIF does not cost the picture."""
    with suppress(*_DAMAGE):
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    # Inks mean little without their profile. RGB values are left alone, as the models' own loaders leave them.
    profile = image.info.get("icc_profile")
    if image.mode == "CMYK" and isinstance(profile, bytes) and (transform := _inks_to_srgb(profile)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip deep pixels to 255 instead of scaling them."""
    pixels = np.array(image, np.float32)
    if "transparency" in image.info:
        pixels[pixels == image.info["transparency"]] = 65535
    pixels *= 255 if image.mode == "F" else 1 / 257
    np.nan_to_num(pixels, copy=False)
    return Image.fromarray(pixels.round(out=pixels).clip(0, 255, out=pixels).astype(np.uint8))


@lru_cache(maxsize=8)
def _inks_to_srgb(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is damaged or is for other channels, which viewers ignore too."""
    with suppress(ImageCms.PyCMSError, *_DAMAGE):
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), "CMYK", "RGB")
    return None
