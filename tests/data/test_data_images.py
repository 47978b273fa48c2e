import csv
import json
import pickle
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import rasterio
from data_support import config, load, sizes, write
from image_files import save_dicom, save_raster
from PIL import Image, ImageOps

from domainclip.data.images import ImageReader
from domainclip.errors import DomainClipError

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

RGB = np.random.default_rng(0).integers(0, 256, (12, 16, 3), dtype=np.uint8)
GREY = RGB[..., :1]
WIDE = RGB.astype(np.uint16)


def assert_shows(image, expected):
    assert image.mode == "RGB"
    np.testing.assert_array_equal(image, np.broadcast_to(expected, RGB.shape))


def test_every_reference_image_has_its_right_outcome(shared):
    folder = shared / "odd-images"
    with (folder / "expected.tsv").open(encoding="utf-8") as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    assert len(rows) > 30
    causes = {"truncated": "truncated", "zero": "empty", "html": "HTML", "lfs": "Git LFS"}
    for row in rows:
        path, outcome, bands = folder / row["file"], row["right_outcome"], ()
        if not outcome.startswith("same"):
            cause = causes.get(path.stem.split("_")[0], "INPUT.BANDS")
            with pytest.raises(DomainClipError, match=f"{path.name}: .*{cause}"):
                ImageReader()(path)
            if outcome.startswith("error"):
                continue
            outcome, bands = "same as reference.png", (4, 3, 2)
        _, given, rest = row["note"].partition("range 0..")
        ends = (0, int(rest.replace(";", " ").replace(",", " ").split()[0])) if given else ()
        expected = np.asarray(Image.open(folder / outcome.split()[-1]).convert("RGB"), dtype=float)
        errors = np.abs(np.asarray(ImageReader(bands, ends)(path)) - expected)
        if "NaN" in row["note"]:
            errors = errors[np.indices(errors.shape[:2]).sum(0) >= 24]
        assert errors.mean() <= float(row["max_mean_abs_error_0_255"]), path.name


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("L", "PNG"), ("LA", "PNG"), ("1", "PNG"), ("P", "PNG"), ("RGBA", "PNG"), ("CMYK", "TIFF")],
)
def test_eight_bit_modes_whatever_the_extension(tmp_path, mode, kind):
    image = Image.fromarray(RGB).convert(mode)
    image.save(path := tmp_path / "image.JPG", kind)
    assert_shows(ImageReader(value_range=(0, 10000))(path), image.convert("RGB"))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("suffix", "options"), [("png", {}), ("tif", {}), ("tif", {"big_tiff": True})])
def test_exif_orientation(tmp_path, suffix, options, orientation):
    image = Image.fromarray(RGB)
    (exif := image.getexif())[0x0112] = orientation
    image.save(path := tmp_path / f"image.{suffix}", exif=exif, **options)
    np.testing.assert_array_equal(ImageReader()(path), ImageOps.exif_transpose(image))


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("suffix", "dtype"), [("png", "uint16"), *(("tif", t) for t in ("uint16", "int16", "float32", "float64"))]
)
def test_deep_images_are_scaled_by_the_range_and_refused_without(tmp_path, count, suffix, dtype):
    path = save_raster(tmp_path / f"deep.{suffix}", RGB[..., :count].astype(dtype) * 16)
    assert_shows(ImageReader(value_range=(0, 4080))(path), RGB[..., :count])
    with pytest.raises(DomainClipError, match=r"deep.*INPUT\.VALUE_RANGE"):
        ImageReader()(path)


@pytest.mark.parametrize("interleave", ["pixel", "band"])
@pytest.mark.parametrize(("dtype", "count"), [("uint8", 5), ("uint16", 4), ("uint16", 13)])
def test_untagged_bands_must_be_chosen(tmp_path, dtype, count, interleave, caplog):
    values = np.zeros((12, 16, count), dtype)
    values[..., [3, 2, 1]] = RGB
    path = save_raster(tmp_path / "bands.tif", values, interleave=interleave)
    assert_shows(ImageReader((4, 3, 2), (0, 255))(path), RGB)
    assert_shows(ImageReader((4,), (0, 255))(path), GREY)
    for bands in [(), (14,)]:
        with pytest.raises(DomainClipError, match=rf"has {count} band.*INPUT\.BANDS"):
            ImageReader(bands, (0, 255))(path)
    assert not caplog.text


@pytest.mark.parametrize("alpha", ["yes", "unspecified"])
def test_a_fourth_band_is_never_blended_in_but_can_be_chosen(tmp_path, alpha):
    path = save_raster(tmp_path / "nir.tif", np.dstack([RGB, 255 - GREY]), photometric="rgb", alpha=alpha)
    assert_shows(ImageReader()(path), RGB)
    assert_shows(ImageReader((4,))(path), 255 - GREY)


def test_a_geotiff_may_hold_a_mask_and_previews(tmp_path):
    for name in ("mask", "previews"):
        with rasterio.open(path := save_raster(tmp_path / f"{name}.tif", RGB), "r+") as file:
            file.write_mask(True) if name == "mask" else file.build_overviews([2])
        assert_shows(ImageReader()(path), RGB)


@pytest.mark.parametrize("nodata", [-9999, np.nan])
def test_no_data_is_black_and_does_not_enter_the_range(tmp_path, nodata):
    values = np.full(GREY.shape, 300, np.float32)
    values[0], values[1] = nodata, 100
    path = save_raster(tmp_path / "holes.tif", values, nodata=nodata)
    reader = ImageReader.fit(config(), [path])
    assert reader.value_range == (100, 300)
    assert_shows(reader(path), 255 * (values == 300))


def test_one_range_is_taken_for_all_images_and_is_saved(tmp_path, caplog):
    dark, bright = (save_raster(tmp_path / f"{gain}.tif", WIDE * gain) for gain in (10, 40))
    reader = ImageReader.fit(config({"INPUT.BANDS": (1, 2, 3)}), [dark, bright])
    assert np.mean(reader(bright)) == pytest.approx(4 * np.mean(reader(dark)), rel=0.02)
    saved = json.loads(json.dumps(reader.to_dict()))
    assert ImageReader.from_dict(saved, config()) == pickle.loads(pickle.dumps(reader)) == reader
    given = config({"INPUT.VALUE_RANGE": (0, 9)})
    assert ImageReader.from_dict(saved, given) == ImageReader((1, 2, 3), (0, 9))
    assert ImageReader.fit(given, [dark]).value_range == (0, 9)
    assert "blank" not in caplog.text
    ImageReader.fit(config(), [bright, save_raster(tmp_path / "unit.tif", RGB / 255)])
    assert "1 training image(s) are blank" in caplog.text


def test_dicom_rescale_window_inversion_and_colour(tmp_path):
    window = {
        "RescaleSlope": 2,
        "RescaleIntercept": -1000,
        "WindowCenter": [-744.5, 0],
        "WindowWidth": [511, 9],
    }
    plain = save_dicom(tmp_path / "plain.dcm", WIDE[..., 0], **window)
    reader = ImageReader.fit(config(), [plain])
    assert_shows(reader(plain), GREY)
    assert_shows(reader(save_dicom(tmp_path / "inverse.dcm", WIDE[..., 0], "MONOCHROME1", **window)), 255 - GREY)
    assert_shows(reader(save_dicom(tmp_path / "colour.dcm", RGB, "RGB")), RGB)
    assert_shows(ImageReader(value_range=(0, 1))(plain), 0)


def test_dicom_files_need_no_extension(tmp_path):
    for number, name in enumerate(["a/IM0001", "a/1.2.840.5", "b/IMAGE", "b/scan.DCM"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        save_dicom(tmp_path / name, WIDE[..., 0] + number)
    assert sizes(load(write(tmp_path, {"a/LICENSE": b"text"}))) == (2, 0, 2)


def png_header(side):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + struct.pack(">II5B", side, side, 8, 2, 0, 0, 0)) + chunk(b"IDAT")


def test_all_unreadable_images_are_reported_with_their_causes(tmp_path):
    image = Image.fromarray(RGB)
    image.save(tmp_path / "whole.jpg")
    image.save(tmp_path / "stack.tif", save_all=True, append_images=[image])
    save_dicom(tmp_path / "stack.dcm", np.stack([WIDE[..., 0]] * 2))
    save_dicom(tmp_path / "large.dcm", WIDE[..., 0], Rows=9000, Columns=9000)
    with rasterio.open(tmp_path / "large.tif", "w", height=9000, width=9000, count=13, dtype="uint16", sparse_ok=True):
        pass
    files = {
        "cut.jpg": (tmp_path / "whole.jpg").read_bytes()[:-30],
        "cut.tif": save_raster(tmp_path / "whole.tif", WIDE).read_bytes()[:-30],
        "blank.jpg": b"",
        "page.jpg": b"<!DOCTYPE html>",
        "pointer.tif": b"version https://git-lfs.github.com/spec/v1",
        "noise.png": b"noise",
        "large.png": png_header(9000),
        "huge.png": png_header(90000),
    }
    causes = {
        **dict.fromkeys(["large.png", "huge.png", "large.tif", "large.dcm"], "limit of 64,000,000 pixels"),
        **dict.fromkeys(["stack.tif", "stack.dcm"], "stack"),
        **dict.fromkeys(["cut.jpg", "cut.tif"], "truncated"),
        "blank.jpg": "empty",
        "page.jpg": "HTML",
        "pointer.tif": "Git LFS",
        "noise.png": "no known image format",
        "absent.png": "No such file",
    }
    write(tmp_path, files)
    with pytest.raises(DomainClipError) as caught:
        ImageReader.fit(config(), [tmp_path / name for name in ["whole.jpg", *causes]])
    for name, cause in causes.items():
        [line] = [line for line in str(caught.value).splitlines() if str(tmp_path / name) in line]
        assert cause in line.replace(str(tmp_path / name), "")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("BANDS", (0, 1, 2)),
        ("BANDS", (1, 2)),
        ("VALUE_RANGE", (5, 5)),
        ("VALUE_RANGE", (9,)),
        ("BANDS", ("red",)),
    ],
)
def test_a_bad_reader_setting_is_named(key, value):
    with pytest.raises(DomainClipError, match=rf"INPUT\.{key}"):
        ImageReader.fit(config({f"INPUT.{key}": value}), [])


def test_a_cause_is_reported_once(tmp_path):
    Image.fromarray(RGB.repeat(8, 0)).save(whole := tmp_path / "whole.jpg")
    cut = {f"cut{number}.jpg": whole.read_bytes()[: -30 - number] for number in range(9)}
    paths = [save_raster(tmp_path / f"{number}.tif", np.dstack([WIDE, WIDE])) for number in range(30)]
    write(tmp_path, cut)
    bands, truncated = ImageReader().problems([*paths, *(tmp_path / name for name in cut)])
    assert (bands.count("INPUT.BANDS"), bands.count(".tif"), "29 more" in bands) == (1, 6, True)
    assert "8 more" in truncated


def test_a_test_image_that_needs_a_range_is_found_before_training(tmp_path):
    [problem] = ImageReader.fit(config(), [RGB]).problems([RGB, save_raster(tmp_path / "deep.tif", WIDE)])
    assert "deep.tif" in problem
    assert "INPUT.VALUE_RANGE" in problem


def test_extreme_shapes_are_refused(tmp_path):
    thin = np.zeros((1, 2_000_000), np.uint8)
    Image.fromarray(thin).save(tmp_path / "thin.png")
    files = [save_raster(tmp_path / "thin.tif", thin[..., None]), save_dicom(tmp_path / "thin.dcm", thin[:, :9000])]
    for source in [thin, thin.T, Image.fromarray(thin), tmp_path / "thin.png", *files]:
        with pytest.raises(DomainClipError, match="1,000 times as long"):
            ImageReader()(source)
    assert ImageReader()(thin[:, :1000]).size == (1000, 1)


@pytest.mark.parametrize("suffix", ["gif", "png", "webp"])
def test_an_animation_is_refused(tmp_path, suffix):
    Image.fromarray(RGB).save(path := tmp_path / f"a.{suffix}", save_all=True, append_images=[Image.fromarray(~RGB)])
    with Image.open(path) as opened:
        for source in (path, opened):
            with pytest.raises(DomainClipError, match="animation"):
                ImageReader()(source)
        assert ImageReader()(opened.copy()).size == (16, 12)


@pytest.mark.parametrize("kind", ["MPO", "TIFF"])
def test_a_preview_is_not_a_frame(tmp_path, kind):
    Image.fromarray(RGB).save(path := tmp_path / "a", kind, save_all=True, append_images=[Image.new("RGB", (8, 6))])
    with Image.open(path) as opened:
        assert opened.n_frames == 2
        assert_shows(ImageReader()(path), opened)


def test_a_format_that_is_not_read_is_named(tmp_path):
    with pytest.raises(DomainClipError, match=r"a\.nii\.gz: NIfTI"):
        ImageReader()(write(tmp_path, {"a.nii.gz": b"volume"}) / "a.nii.gz")


def test_photos_need_neither_rasterio_nor_pydicom(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.jpg")
    Image.fromarray(RGB).save(tmp_path / "a.png")
    program = (
        "import sys; from domainclip.data.images import ImageReader; list(map(ImageReader(), sys.argv[1:]));"
        "print({'rasterio', 'pydicom', 'imagecodecs'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", program, *tmp_path.iterdir()]).strip() == b"set()"
