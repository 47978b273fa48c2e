"""The value range that is taken from the training images."""

import numpy as np
import pytest
import rasterio
from data_support import config
from hypothesis import given, settings
from hypothesis import strategies as st
from image_files import save_dicom, save_raster

from domainclip.data.images import ImageReader
from domainclip.errors import DomainClipError, SettingNeeded


def chips(count, low=300, high=2000):
    return np.random.default_rng(0).integers(low, high, (count, 32, 32, 3)).astype(np.float32)


def fit(images):
    return ImageReader.fit(config(), list(images))


def radar_power():
    """Speckled water, fields and towns, with a border of zeros."""
    means = np.tile([0.005, 0.08, 0.5], 4)[:, None, None]
    power = (means * np.random.default_rng(0).gamma(4, 1 / 4, (12, 64, 64))).astype(np.float32)
    power[:, :2] = 0
    return power


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.integers(3, 40), st.integers(1, 32), st.sampled_from([-3e38, -5000, 4000, 15000, 65535]), st.booleans())
def test_one_odd_image_does_not_change_the_range(count, rows, value, textured):
    images = chips(count)
    images[0, :rows] = value + textured * images[0, :rows] / 10
    reader = fit(images)
    assert reader.value_range == pytest.approx((300, 2000), abs=10)
    assert (np.asarray(reader(images[0]))[:rows] == 255 * (value > 0)).all()


@pytest.mark.parametrize("fill", [-9999, -32767, 65535, np.finfo(np.float32).min])
def test_an_untagged_fill_value_in_every_image(fill):
    images = chips(8)
    images[:, :12] = fill
    assert fit(images).value_range == pytest.approx((300, 2000), abs=10)


def test_clouds_in_a_fifth_of_the_images_are_cut_but_a_bright_class_is_not():
    images = chips(40)
    images[:8, :4] += 12000
    assert fit(images).value_range == pytest.approx((300, 2000), abs=10)
    assert fit([*chips(36), *chips(4, 6000, 9000)]).value_range == pytest.approx((300, 9000), abs=10)


def test_blank_images(caplog):
    assert fit(np.full((8, 8), value) for value in (100, 100, 100, 900)).value_range == (100, 900)
    with pytest.raises(SettingNeeded, match="blank"):
        fit(np.ones((3, 8, 8)))
    fit([*chips(9), chips(1)[0] / 10000])
    assert "1 training image(s) are blank" in caplog.text


def test_radar_power_looks_like_its_decibels():
    power = radar_power()
    reader = ImageReader.from_dict(fit(power).to_dict(), config())
    water, field, town = (np.median(reader(image)) for image in power[:3])
    assert 30 < water < field - 50 < town - 100
    in_decibels = config({"INPUT.VALUE_RANGE": tuple((10 * np.log10(reader.value_range)).tolist())})
    shown = ImageReader.from_dict(reader.to_dict(), in_decibels)(10 * np.log10(power[1] + 1e-9))
    np.testing.assert_allclose(np.asarray(reader(power[1]), float), shown, atol=1)


def test_other_values_stay_linear(tmp_path):
    power = radar_power()
    counts = (power * 10000).astype(np.uint16)
    scans = [
        save_dicom(tmp_path / f"{n}", image, RescaleSlope=0.3, RescaleIntercept=0) for n, image in enumerate(counts)
    ]
    for images in (chips(8) / 10000, chips(8, 0) / 2000, 10 * np.log10(power[:, 2:]), counts, scans):
        assert not fit(images).logarithmic
    assert not ImageReader.fit(config({"INPUT.VALUE_RANGE": (0.01, 1)}), power).logarithmic


def test_a_reader_from_a_later_version_is_refused():
    with pytest.raises(DomainClipError, match="newer"):
        ImageReader.from_dict({"revision": 99}, config())


def test_an_untagged_border_of_zeros():
    images = chips(9, 7500, 14000)
    images[::3, :8] = 0
    assert fit(images).value_range == pytest.approx((7500, 14000), abs=20)


def test_images_on_two_scales_need_a_range():
    images = [*chips(6), *chips(6) / 10000]
    with pytest.raises(SettingNeeded, match="two scales: 6 have values below 2, and 6 above 100"):
        fit(images)
    assert ImageReader.fit(config({"INPUT.VALUE_RANGE": (0, 1)}), images).value_range == (0, 1)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_files_that_state_different_scales(tmp_path):
    paths = [save_raster(tmp_path / f"{n}.tif", image) for n, image in enumerate(chips(3))]
    for path, offset in zip(paths, (0, 0, -0.1), strict=True):
        with rasterio.open(path, "r+") as file:
            file.scales, file.offsets = [1e-4] * 3, [offset] * 3
    assert fit(paths[:2]).value_range == pytest.approx((300, 2000), abs=10)
    with pytest.raises(SettingNeeded, match=r"different scales: .*2\.tif \(scale 0.0001, offset -0.1\)"):
        fit(paths)


def test_a_range_for_8_bit_images_is_pointed_out(caplog):
    ImageReader.fit(config({"INPUT.VALUE_RANGE": (0, 60)}), chips(2, 0, 60).astype(np.uint8))
    assert "has no effect" in caplog.text


def test_a_range_from_windows_is_logged(tmp_path, caplog):
    caplog.set_level("INFO", "domainclip")
    fit([save_dicom(tmp_path / "a", chips(1)[0, ..., 0].astype(np.uint16), WindowCenter=1000, WindowWidth=2000)])
    assert "the median of the others: (0, 1999)" in caplog.text
