"""Files as cameras and screenshot tools save them, and resizing, against Pillow and PyTorch."""

import io
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageOps
from support.pictures import chunk, picture, png, saved, with_jpeg_frame

PICTURE = picture()
PIXELS = np.array(PICTURE)
JPEG, PNG, PROGRESSIVE = saved(PICTURE, "JPEG"), saved(PICTURE), saved(PICTURE, "JPEG", progressive=True)
SIZES = [(37, 22), (16, 16), (37, 9), (80, 22), (91, 64), (13, 50), (1, 1), (36, 23)]


@pytest.fixture
def read(hearth_bin, tmp_path):
    """The pixels of a file, or why it was refused."""

    def run(file, *resizing):
        (tmp_path / "file").write_bytes(file)
        command = [hearth_bin.parent / "tests" / "read_image", tmp_path / "file", *map(str, resizing)]
        done = subprocess.run(command, capture_output=True, timeout=60)
        assert done.returncode in (0, 1) and done.stderr.count(b"\n") == done.returncode, done.stderr
        return done.stderr.decode() if done.returncode else np.array(Image.open(io.BytesIO(done.stdout)))

    return run


def shown(file):
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    white = Image.new("RGB", upright.size, "white")
    white.paste(upright, mask=upright)
    return np.array(white)


def with_alpha(image):
    copy = image.copy()
    copy.putalpha(picture(seed=1).getchannel("R"))
    return copy


def exif(orientation, order="<"):
    tags = Image.Exif()
    tags.endian = order
    tags.update({0x10F: "A camera", 0x112: orientation})
    return tags.tobytes()


FILES = {
    "jpeg": JPEG,
    "jpeg 4:4:4": saved(PICTURE, "JPEG", subsampling=0),
    "jpeg 4:2:2 with restarts": saved(PICTURE, "JPEG", subsampling=1, restart_marker_blocks=2),
    "jpeg progressive": PROGRESSIVE,
    "jpeg grey": saved(PICTURE.convert("L"), "JPEG"),
    "jpeg rgb": saved(PICTURE, "JPEG", keep_rgb=True),
    "jpeg cmyk": saved(Image.merge("CMYK", (*PICTURE.split(), picture(seed=1).getchannel("R"))), "JPEG"),
    "jpeg with a second image": saved(PICTURE, "MPO", save_all=True, append_images=[picture(seed=1)]),
    "jpeg with a video after it": JPEG + b"\0\0\0\x18ftypmp42" + bytes(range(256)),
    "jpeg with padding": JPEG.replace(b"\xff\xdb", b"\0\0\0\xff\xdb", 1),
    "jpeg with xmp before exif": JPEG[:2] + b"\xff\xe1\0\x09http://" + saved(PICTURE, "JPEG", exif=exif(6))[2:],
    "png": PNG,
    "png alpha": saved(with_alpha(PICTURE)),
    "png grey": saved(PICTURE.convert("L")),
    "png grey alpha": saved(with_alpha(PICTURE.convert("L"))),
    "png 1 bit": saved(PICTURE.convert("1")),
    "png 4-bit palette": saved(PICTURE.quantize(16), bits=4),
    "png palette alpha": saved(with_alpha(PICTURE).quantize(64)),
    "png clear colour": saved(PICTURE, transparency=PICTURE.getpixel((3, 4))),
    "png animated": saved(PICTURE, save_all=True, append_images=[picture(seed=1)]),
    "png exif": saved(PICTURE, exif=exif(8)),
    "png exif after the pixels": PNG[:-12] + chunk(b"eXIf", exif(6)[6:]) + PNG[-12:],
    "png with a private chunk": PNG[:33] + chunk(b"iDOT", bytes(28)) + PNG[33:],
} | {f"jpeg exif {n}{order}": saved(PICTURE, "JPEG", exif=exif(n, order)) for n in range(10) for order in "<>"}


@pytest.mark.bad_input
def test_files_are_read_as_pillow_shows_them(read):
    for name, file in FILES.items():
        np.testing.assert_array_equal(read(file), shown(file), name, strict=True)


def test_16_bits_and_interlacing(read):
    deep = (PIXELS.astype(int) * 257).astype(">u2")
    opaque = np.dstack([deep, np.full(deep.shape[:2], 65535)]).astype(">u2")
    np.testing.assert_array_equal(read(png(37, 22, deep, depth=16)), PIXELS)
    np.testing.assert_array_equal(read(png(37, 22, opaque, depth=16, colour=6)), PIXELS)
    np.testing.assert_array_equal(read(png(37, 22, deep[..., 0], depth=16, colour=0)), PIXELS[..., [0, 0, 0]])
    passes = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1)]
    rows = [row for top, down, left, across in passes for row in PIXELS[top::down, left::across]]
    np.testing.assert_array_equal(read(png(37, 22, rows, interlace=1)), PIXELS)


def test_a_file_may_lack_what_follows_its_pixels(read):
    np.testing.assert_array_equal(read(JPEG[:-2]), shown(JPEG))
    np.testing.assert_array_equal(read(PNG[:-12]), PIXELS)


@pytest.mark.bad_input
def test_refusals_name_the_cause(read):
    first_scan = PROGRESSIVE[PROGRESSIVE.index(b"\xff\xda") :].split(b"\xff\xc4")[0]
    unrefined = first_scan[:13] + b"\0" + first_scan[14:]  # all bits at once, which the format lets a file repeat
    cases = [
        (b"", "is empty"),
        (b"hello", "neither a JPEG nor a PNG"),
        (b"\0\0\0\x18ftypheic\0\0\0\0", "HEIC images are not supported"),
        (JPEG[:-40], "JPEG file is damaged"),
        (PROGRESSIVE[: PROGRESSIVE.rindex(b"\xff\xc4")], "JPEG file is damaged"),
        (PROGRESSIVE[: PROGRESSIVE.index(first_scan)] + unrefined * 100 + b"\xff\xd9", "more than 64 scans"),
        (with_jpeg_frame(JPEG, width=9000, height=8000), "9000 x 8000 pixels is too large"),
        (with_jpeg_frame(JPEG, width=65535), "too large"),
        (with_jpeg_frame(JPEG, precision=12), "kind of JPEG file is not supported"),
        (PNG[:-40], "PNG file is damaged: it ends too early"),
        (PNG[:100] + bytes(4) + PNG[104:], "PNG file is damaged"),
        (png(37, 23, PIXELS), "PNG file is damaged"),
        (png(8193, 8192, []), "the limit is 64 megapixels"),
        (png(2**31 - 1, 2**31 - 1, []), "too large"),
        (png(70000, 1, []), "65500 pixels a side"),
    ]
    cases += [(saved(PICTURE, kind), f"{kind} images are not supported") for kind in ("WebP", "GIF", "BMP", "TIFF")]
    for file, cause in cases:
        assert cause in str(read(file))


@pytest.mark.bad_input
@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
def test_resizing_gives_pillows_bytes(read, method):
    for size in SIZES:
        expected = PICTURE.resize(size, Image.Resampling[method.upper()])
        np.testing.assert_array_equal(read(PNG, *size, method, "pillow"), expected, str(size))


@pytest.mark.slow
def test_resizing_gives_torchvisions_bytes(read):
    torch = pytest.importorskip("torch")
    for source in PICTURE, picture(1201, 333):
        planes = torch.from_numpy(np.array(source)).permute(2, 0, 1)[None]
        for method in "bilinear", "bicubic":
            for size in SIZES:
                expected = torch.nn.functional.interpolate(planes, size[::-1], mode=method, antialias=True)
                resized = read(saved(source, compress_level=0), *size, method, "torchvision")
                np.testing.assert_array_equal(resized, expected[0].permute(1, 2, 0), f"{method} {size}")
