import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from capmill.storage.folder import Folder
from capmill.storage.images import MAX_BYTES, UnreadableError, load_image, measure_image, read_image

RED, WHITE, GREY = (200, 30, 30), (255, 255, 255), (128, 128, 128)
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8))
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "AVIF"]


def saved(image, format, **options):
    content = io.BytesIO()
    image.save(content, format, **options)
    return content.getvalue()


def flat(mode, colour):
    return Image.new(mode, (16, 8), colour)


def animated(format):
    return saved(flat("RGB", RED), format, save_all=True, append_images=[flat("RGB", "blue")])


def grey_ink_profile():
    """A CMYK profile by which any mix of inks without black is middle grey."""
    ramp, identity = bytes(range(256)), struct.pack(">9i", *(65536 * np.eye(3, dtype=int)).ravel())
    corners = bytes([137, 128, 128, 0, 128, 128]) * 8
    table = b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + identity + ramp * 4 + corners + ramp * 3
    header = struct.pack(">I4xI4s4s4s12x4s", 144 + len(table), 0x02100000, b"prtr", b"CMYK", b"Lab ", b"acsp")
    return header.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


KINDS = {
    **{format: (saved(flat("RGB", RED), format), RED) for format in FORMATS},
    **{f"animated-{format}": (animated(format), RED) for format in ("GIF", "PNG", "WEBP", "TIFF", "MPO")},
    "grey": (saved(flat("L", 128), "JPEG"), GREY),
    "one-bit": (saved(flat("1", 1), "PNG"), WHITE),
    "cmyk": (saved(flat("CMYK", (55, 225, 225, 0)), "JPEG"), RED),
    "cmyk-profile": (saved(flat("CMYK", (55, 225, 225, 0)), "JPEG", icc_profile=grey_ink_profile()), GREY),
    "cmyk-damaged-profile": (saved(flat("CMYK", (55, 225, 225, 0)), "TIFF", icc_profile=b"junk"), RED),
    "lab": (saved(flat("LAB", (137, 128, 128)), "TIFF"), GREY),
    "half-transparent": (saved(flat("RGBA", (0, 0, 0, 127)), "PNG"), GREY),
    "grey-alpha": (saved(flat("LA", (0, 0)), "PNG"), WHITE),
    "palette": (saved(flat("RGB", RED).quantize(), "PNG"), RED),
    "palette-transparent": (saved(flat("RGB", RED).quantize(), "GIF", transparency=0), WHITE),
    "16-bit": (saved(flat("I;16", 32896), "PNG"), GREY),
    "16-bit-transparent": (saved(flat("I;16", 300), "PNG", transparency=300), WHITE),
    "16-bit-big-endian": (saved(flat("I;16B", 32896), "TIFF"), GREY),
    "float": (saved(flat("F", 0.5), "TIFF"), GREY),
    "damaged-exif": (saved(flat("RGB", RED), "WEBP", exif=b"Exif\0\0junk-and-more"), RED),
}


@pytest.mark.parametrize("kind", KINDS)
def test_comes_out_as_a_viewer_shows_it(kind):
    content, colour = KINDS[kind]
    image = load_image(content)
    assert (image.mode, image.size, measure_image(content)) == ("RGB", (16, 8), (16, 8))
    assert np.abs(np.asarray(image, int) - colour).max() <= 4


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation(format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    content = saved(NOISE, format, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    assert load_image(content).tobytes() == upright.tobytes()
    assert measure_image(content) == load_image(content).size == ((24, 32) if orientation > 4 else (32, 24))


def test_heic_as_an_iphone_saves_it_is_turned_upright_once():
    import pillow_heif

    image = Image.new("RGB", (96, 64), "white")
    image.paste(RED, (0, 0, 48, 64))
    exif, content = Image.Exif(), io.BytesIO()
    exif[274] = 6
    pillow_heif.from_pillow(image).save(content, exif=exif.tobytes(), quality=95)
    upright = load_image(content.getvalue())
    assert measure_image(content.getvalue()) == upright.size == (64, 96)
    assert np.abs(np.asarray(upright, int)[[10, 85], 32] - [RED, WHITE]).max() <= 8
    with pytest.raises(UnreadableError):
        measure_image(content.getvalue()[:-40])


@pytest.mark.parametrize("size", [(1, 1), (20_000, 1), (2, 9000)])
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_tiny_and_very_wide(size, format):
    content = saved(Image.new("RGB", size), format)
    assert measure_image(content) == load_image(content).size == size


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("reader", [load_image, measure_image])
def test_a_truncated_picture_is_refused(format, reader):
    content = saved(NOISE, format)
    with pytest.raises(UnreadableError):
        reader(content[: len(content) * 3 // 4])


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [11_000, 100_000])
def test_an_oversized_picture_is_refused_from_its_header(side):
    content, header = saved(NOISE, "PNG"), b"IHDR" + struct.pack(">II5B", side, side, 8, 2, 0, 0, 0)
    with pytest.raises(UnreadableError, match="more than 120,000,000 pixels"):
        measure_image(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "a.jpg").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    for path in ("a.jpg", f"0.tar/a.jpg@512+{MAX_BYTES + 1}"):
        with pytest.raises(UnreadableError, match="larger than 512 MiB"):
            read_image(Folder.at(tmp_path), path)


def test_formats_that_run_other_programs_are_not_opened():
    with pytest.raises(UnreadableError, match="not a picture in a known format"):
        load_image(saved(NOISE, "EPS"))


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=200)
@given(st.sampled_from(sorted(KINDS)), st.dictionaries(st.integers(0, 300), st.integers(0, 255), max_size=3))
def test_damage_gives_a_picture_of_the_measured_size_or_a_reason(kind, changes):
    content = bytearray(KINDS[kind][0])
    for place, value in changes.items():
        content[place % len(content)] = value
    try:
        size = measure_image(bytes(content))
    except UnreadableError:
        return
    assert load_image(bytes(content)).size == size
