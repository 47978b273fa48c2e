"""TIFF, JPEG 2000 and the GIS formats."""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from data_support import config
from hypothesis import given, settings
from hypothesis import strategies as st
from image_files import save_raster
from PIL import Image
from rasterio.windows import Window

from domainclip.data.digests import content_digests
from domainclip.data.images import ImageReader
from domainclip.errors import DomainClipError

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

RGB = np.random.default_rng(0).integers(0, 256, (12, 16, 3), dtype=np.uint8)
LOSSLESS_JP2 = {"driver": "JP2OpenJPEG", "quality": 100, "reversible": "yes"}
INTEGERS = ("uint8", "uint16", "int16")
TYPES = (*INTEGERS, "int32", "float32", "float64")
# Each lossless format: its suffix, how it is written, and the types and numbers of bands that it holds.
FORMATS = [
    ("tif", {}, TYPES, (1, 3, 5)),
    ("tif", {"endianness": "big", "compress": "lzw", "predictor": 2}, TYPES, (1, 3, 5)),
    ("tif", {"interleave": "band", "tiled": True, "compress": "zstd", "bigtiff": "yes"}, TYPES, (1, 3, 5)),
    ("tif", {"driver": "COG", "compress": "lerc"}, TYPES, (1, 3, 5)),
    ("tif", {"nbits": 12}, ("uint16",), (1, 3, 5)),
    ("jp2", LOSSLESS_JP2, INTEGERS, (1, 3, 5)),
    ("jp2", {**LOSSLESS_JP2, "nbits": 15}, ("uint16",), (1, 3, 5)),
    ("img", {"driver": "HFA"}, TYPES, (1, 3, 5)),
    ("dat", {"driver": "ENVI"}, TYPES, (1, 3, 5)),
    ("bil", {"driver": "EHdr"}, INTEGERS, (1, 3, 5)),
    ("ntf", {"driver": "NITF"}, TYPES, (1, 3, 5)),
    ("asc", {"driver": "AAIGrid"}, ("int32",), (1,)),
    ("png", {}, ("uint8", "uint16"), (1, 3, 4)),
    ("pnm", {"driver": "PNM"}, ("uint8", "uint16"), (1, 3)),
    ("bmp", {}, ("uint8",), (3,)),
    ("webp", {"lossless": True}, ("uint8",), (3,)),
]


@pytest.mark.parametrize(("suffix", "options", "types", "counts"), FORMATS)
@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(data=st.data())
def test_a_window_of_a_scene_equals_its_chip(tmp_path_factory, suffix, options, types, counts, data):
    folder = tmp_path_factory.mktemp("scene")
    dtype, count = data.draw(st.sampled_from(types)), data.draw(st.sampled_from(counts))
    random = np.random.default_rng(data.draw(st.integers(0, 99)))
    values = random.uniform(0 if dtype[0] == "u" else -500, 256 if dtype == "uint8" else 4096, (40, 48, count))
    values = values.astype(dtype)
    window = Window(*data.draw(st.tuples(*[st.integers(0, 20)] * 2, *[st.integers(8, 20)] * 2)))
    chosen = [st.tuples(*[st.integers(1, count)] * length) for length in (1, 3)]
    bands = data.draw(st.one_of(*chosen, *[st.just(())] * (count <= 3)))
    reader = ImageReader(bands, (10, 3000), logarithmic=data.draw(st.booleans()))

    with rasterio.open(save_raster(folder / "scene.tif", values)) as scene:
        expected = reader.to_image(reader.read_window(scene, window), "scene")
    chip = values[window.toslices()]
    np.testing.assert_array_equal(reader(save_raster(folder / f"chip.{suffix}", chip, **options)), expected)
    np.testing.assert_array_equal(reader(chip), expected)


@pytest.mark.parametrize(
    "options", [{"driver": "COG", "compress": "webp"}, {"compress": "jpeg", "photometric": "ycbcr"}]
)
def test_lossy_tiles(tmp_path, options):
    path = save_raster(tmp_path / "a.tif", np.full((64, 64, 3), (50, 100, 200), np.uint8), **options)
    np.testing.assert_allclose(np.mean(ImageReader()(path), axis=(0, 1)), (50, 100, 200), atol=2)


@pytest.mark.parametrize(("suffix", "options", "types", "counts"), FORMATS[:-1])
def test_a_truncated_file_is_refused(tmp_path, suffix, options, types, counts):
    values = np.random.default_rng(0).integers(0, 256, (128, 128, counts[0])).astype(types[0])
    path = save_raster(tmp_path / f"a.{suffix}", values, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(DomainClipError, match=r"truncated|damaged"):
        ImageReader((), (0, 255))(path)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("name", ["caf\udce9.tif", "zip:a.zip!b?c#d.tif"])
def test_any_file_name(tmp_path, name):
    Image.fromarray(RGB).save(tmp_path / name)
    np.testing.assert_array_equal(ImageReader()(tmp_path / name), RGB)


@pytest.mark.parametrize("name", ["1.tif", "L.tif", "LA.tif", "P.tif", "RGBA.tif", "RGBA.jp2", "YCbCr.jp2", "CMYK.jp2"])
def test_colour_modes(tmp_path, name):
    (image := Image.fromarray(RGB).convert(name[:-4])).save(path := tmp_path / name)
    np.testing.assert_array_equal(ImageReader()(path), image.convert("RGB"))


@pytest.mark.parametrize(("dtype", "bits"), [("uint8", 1), ("uint8", 4), ("uint8", 8), ("uint16", 16)])
@pytest.mark.parametrize(("photometric", "expected"), [("minisblack", [0, 255]), ("miniswhite", [255, 0])])
def test_black_and_white_at_any_depth(tmp_path, dtype, bits, photometric, expected):
    values = np.array([[[0], [2**bits - 1]]], dtype)
    path = save_raster(tmp_path / "a.tif", values, nbits=bits, photometric=photometric)
    assert np.asarray(ImageReader((), (0, 65535))(path))[0, :, 0].tolist() == expected


@pytest.mark.parametrize(
    "names",
    [("Blue", "Green", "Red"), ("blue", "green", "red", "red edge"), ("SR_B2 (blue)", "Band 3 - Green", "RED, 665 nm")],
)
def test_descriptions_name_the_colours(tmp_path, names):
    path = save_raster(tmp_path / "a.tif", np.dstack([RGB[..., ::-1], ~RGB])[..., : len(names)], names)
    np.testing.assert_array_equal(ImageReader()(path), RGB)


def save_pages(path, description):
    first, *others = (Image.fromarray(RGB[..., band].astype(np.uint16)) for band in range(3))
    first.save(path, save_all=True, append_images=others, description=description)
    return path


@pytest.mark.parametrize(
    "description", ["ImageJ=1.54\nimages=3\nchannels=3", '<Pixels SizeC="3" SizeT="1" SizeZ="1"/>']
)
def test_the_channels_of_one_plane_are_bands(tmp_path, description):
    path, reader = save_pages(tmp_path / "a.tif", description), ImageReader((), (0, 255))
    np.testing.assert_array_equal(reader(path), RGB)
    np.testing.assert_array_equal(ImageReader((2,), (0, 255))(path), RGB[..., [1, 1, 1]])
    with rasterio.open(path) as scene:
        np.testing.assert_array_equal(reader.read_window(scene, Window(2, 1, 8, 9)).values, RGB[1:10, 2:10])


@pytest.mark.parametrize("description", ["", "ImageJ=1.54\nslices=3", '<Pixels SizeC="3" SizeT="1" SizeZ="3"/>'])
def test_slices_are_not_bands(tmp_path, description):
    with pytest.raises(DomainClipError, match="stack"):
        ImageReader((1,), (0, 255))(save_pages(tmp_path / "a.tif", description))


def test_a_virtual_raster_reads_local_files(tmp_path):
    rasterio.shutil.copy(source := save_raster(tmp_path / "a.tif", RGB), path := tmp_path / "a.vrt", driver="VRT")
    np.testing.assert_array_equal(ImageReader()(path), RGB)
    source.unlink()
    with pytest.raises(DomainClipError, match=r"refers to is missing.*a\.tif"):
        ImageReader()(path)
    path.write_text(path.read_text().replace(">a.tif", ">/vsimem/a.tif"))  # stands for a server's file system
    with pytest.raises(DomainClipError, match="remote"):
        ImageReader()(path)


def test_threads_read_files_without_a_place_and_without_warnings(tmp_path):
    paths = [save_raster(tmp_path / f"{number}.tif", RGB + number) for number in range(8)]
    with warnings.catch_warnings(action="error"), ThreadPoolExecutor(4) as pool:
        for number, image in enumerate(pool.map(ImageReader(), paths * 10)):
            np.testing.assert_array_equal(image, RGB + number % 8)


def test_a_model_of_revision_1_keeps_its_reading(tmp_path):
    reader = ImageReader.from_dict({"bands": [], "value_range": [0, 3000]}, config())
    assert ImageReader.from_dict(reader.to_dict(), config()) == reader
    np.testing.assert_array_equal(reader(save_raster(tmp_path / "a.tif", RGB, ("blue", "green", "red"))), RGB)
    deep = save_raster(tmp_path / "a.jp2", np.full((32, 32, 1), 1000, np.uint16), nbits=15, **LOSSLESS_JP2)
    assert (np.mean(reader(deep)), np.mean(ImageReader((), (0, 3000))(deep))) == (170, 85)


def test_a_virtual_rasters_digest_follows_its_source(tmp_path):
    def digest(level):
        with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 8, 8, 1, dtype="uint8") as file:
            file.write(np.full((1, 8, 8), level, "uint8"))
        rasterio.shutil.copy(tmp_path / "a.tif", tmp_path / "a.vrt", driver="VRT")
        return content_digests(tmp_path, [str(tmp_path / "a.vrt")])

    assert digest(1) == digest(1) != digest(2)


@pytest.mark.parametrize("descriptions", [("B2", "B3", "B4"), ("B02", "B03", "B04"), ("SR_B2", "SR_B3", "SR_B4")])
def test_satellite_band_names_give_the_colours(tmp_path, descriptions):
    path = save_raster(tmp_path / "a.tif", np.full((4, 4, 3), (10, 20, 30), np.uint8), descriptions)
    assert ImageReader()(path).getpixel((0, 0)) == (30, 20, 10)
    assert ImageReader(revision=1)(path).getpixel((0, 0)) == (10, 20, 30)


def test_two_bands_get_an_example_that_fits(tmp_path):
    with pytest.raises(DomainClipError, match=r"2 bands.*\(1, 2, 1\)"):
        ImageReader()(save_raster(tmp_path / "a.tif", np.ones((4, 4, 2), np.float32)))
