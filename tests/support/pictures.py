"""Small images, and files of them."""

import base64
import io
import struct
import zlib

import numpy as np
from PIL import Image


def picture(width=37, height=22, seed=0):
    """Noise over blocks of full colours, so that a cubic overshoots at both ends."""
    random = np.random.default_rng(seed)
    blocks = random.integers(0, 2, (height // 5 + 1, width // 5 + 1, 3)).repeat(5, 0).repeat(5, 1)[:height, :width]
    return Image.fromarray((blocks * 215 + random.integers(0, 41, blocks.shape)).astype(np.uint8))


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def data_url(file, media_type="image/png"):
    return f"data:{media_type};base64,{base64.b64encode(file).decode()}"


def chunk(name, data=b""):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def png(width, height, rows, depth=8, colour=2, interlace=0):
    """The kinds of PNG file that Pillow does not write."""
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlace))
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", data) + chunk(b"IEND")


def with_jpeg_frame(file, **fields):
    """Changes the precision, the height or the width that a baseline JPEG file claims."""
    at = file.index(b"\xff\xc0") + 4
    old = dict(zip(("precision", "height", "width"), struct.unpack_from(">BHH", file, at), strict=True))
    return file[:at] + struct.pack(">BHH", *(old | fields).values()) + file[at + 5 :]
