"""Images keep their levels, whatever their depth and transparency."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from fl_modules.data import DATASETS
from fl_modules.errors import InputError

RAMP = np.tile(np.arange(16), (16, 1))
BYTES = (RAMP * 17).astype(np.uint8)
LEVELS = RAMP / 7.5 - 1


def drawn(*shades):
    """The picture is all in the alpha channel."""
    return Image.fromarray(np.dstack([*(np.full_like(BYTES, shade) for shade in shades), BYTES]))


def with_palette():
    image = Image.fromarray(RAMP.astype(np.uint8))
    image.putpalette([0] * 48)
    image.info["transparency"] = bytes(BYTES[0])
    return image


def deep_colour(suffix):
    """Pillow cannot write colours of 16 bits."""
    rows = np.dstack([RAMP * 17] * 3).astype(">u2")
    if suffix == "ppm":
        return b"P6 16 16 65535\n" + rows.tobytes()
    if suffix == "tif":
        tags = {256: 16, 257: 16, 258: 16, 259: 1, 262: 2, 273: 122, 277: 3, 278: 16, 279: rows.nbytes}
        entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
        return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + rows.astype("<u2").tobytes()
    header, pixels = struct.pack(">2I5B", 16, 16, 16, 2, 0, 0, 0), b"".join(b"\0" + row.tobytes() for row in rows)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(pixels), b"IEND")
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


FORMS = {
    "bytes.png": (Image.fromarray(BYTES), LEVELS),
    "low 16 bits.png": (Image.fromarray(BYTES.astype(np.uint16)), LEVELS),
    "12 bits.png": (Image.fromarray((RAMP * 273).astype(np.uint16)), LEVELS),
    "16 bits.pgm": (b"P5 16 16 65535\n" + (RAMP * 4369).astype(">u2").tobytes(), LEVELS),
    "big-endian.tif": (Image.fromarray((RAMP * 4369).astype(">u2")), LEVELS),
    "signed.tif": (Image.fromarray((RAMP * 100_000 - 1000).astype(np.int32)), LEVELS),
    "float.tif": (Image.fromarray((RAMP / 15).astype(np.float32)), LEVELS),
    "kelvins.tif": (Image.fromarray((RAMP + 290).astype(np.float32)), LEVELS),
    "black ink.png": (drawn(0, 0, 0), -LEVELS),
    "white ink.png": (drawn(255, 255, 255), LEVELS),
    "grey with alpha.png": (drawn(0), -LEVELS),
    "palette with alpha.png": (with_palette(), -LEVELS),
    "unused alpha.png": (Image.fromarray(np.dstack([BYTES] * 3 + [BYTES * 0])), LEVELS),
    **{f"deep colour.{suffix}": (deep_colour(suffix), LEVELS) for suffix in ("png", "ppm", "tif")},
}


def load(folder, files, **options):
    for name, image in files.items():
        (file := folder / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(image) if isinstance(image, bytes) else image.save(file)
    return DATASETS.resolve({"name": "images", "path": str(folder), **options}).build().load(folder)


def pair(first, second, name="0.png"):
    return {f"train/a/{name}": first, f"train/b/{name}": second, f"test/a/{name}": first}


@pytest.mark.parametrize("name", FORMS)
def test_sixteen_levels_load_as_sixteen(tmp_path, name):
    image, wanted = FORMS[name]
    data = load(tmp_path, pair(image, image, name))
    for inputs in (data.inputs, data.test_inputs):
        np.testing.assert_allclose(inputs, np.broadcast_to(wanted, inputs.shape), atol=1e-5)
    small = load(tmp_path, {}, size=8).inputs
    np.testing.assert_allclose(small[0, 0, 0], wanted[0].reshape(8, 2).mean(1), atol=0.04)


def test_a_dark_image_stays_darker_than_a_bright_one(tmp_path):
    dark, bright = (Image.fromarray((RAMP * step).astype(np.uint16)) for step in (10, 100))
    assert load(tmp_path, pair(dark, bright)).inputs.max((1, 2, 3)).tolist() == pytest.approx([-0.8, 1])


def test_black_and_white_ink_both_show_beside_an_opaque_colour_image(tmp_path):
    files = pair(drawn(0), drawn(255)) | {"train/b/1.png": Image.new("RGB", (16, 16), "red")}
    inputs = load(tmp_path, files).inputs
    np.testing.assert_allclose(inputs[:2, 0], [-RAMP / 15, RAMP / 15], atol=1e-5)
    assert inputs[2].mean((1, 2)).tolist() == [1, -1, -1]


def test_missing_pixels_are_refused(tmp_path):
    image = Image.new("F", (4, 4), np.nan)
    with pytest.raises(InputError, match=r"0\.tif .* missing or infinite pixels"):
        load(tmp_path, pair(image, image, "0.tif"))


def test_a_test_folder_that_training_lacks_is_refused(tmp_path):
    with pytest.raises(InputError, match="no training example has the test label 'Cat'"):
        load(tmp_path, dict.fromkeys(["train/cat/0.png", "train/dog/0.png", "test/Cat/0.png"], Image.fromarray(BYTES)))


@pytest.mark.parametrize("name", ["bytes.png", "12 bits.png", "float.tif", "palette with alpha.png"])
def test_a_torch_datasets_images_keep_their_levels(tmp_path, name):
    image, wanted = FORMS[name]
    source = DATASETS.adapt(lambda: [(image, label % 2) for label in range(10)])()
    np.testing.assert_allclose(source.load(tmp_path).inputs[0, 0], wanted, atol=1e-5)
