"""DICOM images as a viewer shows them."""

import imagecodecs
import numpy as np
import pydicom
import pytest
from data_support import config
from image_files import dicom_file, dicom_item, save_dicom
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import apply_voi_lut

from domainclip.data.images import ImageReader
from domainclip.errors import DomainClipError

RAMP = np.arange(4096, dtype=np.uint16).reshape(64, 64)
COLOURS = np.dstack([RAMP % 256, RAMP // 16, RAMP.T // 32]).astype(np.uint8)
FULL_WINDOW = {"WindowCenter": 2048, "WindowWidth": 4096}
ENCODERS = {
    uid.JPEGLosslessSV1: lambda values, bits: imagecodecs.jpeg8_encode(values, lossless=True, bitspersample=bits),
    uid.JPEGLSLossless: lambda values, _: imagecodecs.jpegls_encode(values),
    uid.JPEG2000Lossless: lambda values, bits: imagecodecs.jpeg2k_encode(values, codecformat="j2k", bitspersample=bits),
    uid.JPEGExtended12Bit: lambda values, bits: imagecodecs.jpeg8_encode(values, 100, bitspersample=bits),
}


def assert_grey(path, brightness, reader=None):
    np.testing.assert_allclose(np.asarray((reader or ImageReader())(path))[..., 0], 255 * brightness, atol=1)


def table(outputs, bits, first=0, encoding="US"):
    item = dicom_item()
    item.add_new("LUTDescriptor", "US", [len(outputs), first, bits])
    item.add_new("LUTData", encoding, outputs.tolist() if encoding == "US" else outputs.astype("<u2").tobytes())
    return [item]


def save_compressed(path, syntax, values, bits, *interpretation, length=None, **elements):
    file = dicom_file(values, *interpretation, bits=bits, **elements)
    file.file_meta.TransferSyntaxUID = syntax
    file.PixelData = encapsulate([ENCODERS[syntax](values, bits)[:length]])
    file.save_as(path, enforce_file_format=True)
    return path


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
@pytest.mark.parametrize("width", [4, 1200])
def test_windows_agree_with_pydicom(tmp_path, function, width):
    path = save_dicom(tmp_path / "a", RAMP, bits=12, WindowCenter=2048, WindowWidth=width, VOILUTFunction=function)
    with np.errstate(over="ignore"):
        expected = apply_voi_lut(RAMP, pydicom.dcmread(path)) / 4095
    assert_grey(path, expected)


def test_a_window_narrower_than_one_unit(tmp_path):
    rescaling = {"RescaleSlope": 0.0001, "RescaleIntercept": 0}
    assert_grey(save_dicom(tmp_path / "a", RAMP, WindowCenter=0.25, WindowWidth=0.5, **rescaling), RAMP / 5000)


@pytest.mark.parametrize("encoding", ["US", "OW"])
@pytest.mark.parametrize("bits", [8, 12, 16])
def test_a_voi_table_comes_before_a_window(tmp_path, bits, encoding):
    voi = table(np.rint(np.linspace(0, 1, 2001) ** 3 * (2**bits - 1)).astype(int), bits, 1000, encoding)
    expected = np.clip((RAMP - 1000.0) / 2000, 0, 1) ** 3
    assert_grey(save_dicom(tmp_path / "a", RAMP, VOILUTSequence=voi, **FULL_WINDOW), expected)
    assert_grey(save_dicom(tmp_path / "a", RAMP, "MONOCHROME1", VOILUTSequence=voi), 1 - expected)
    assert_grey(tmp_path / "a", 1 - RAMP / 4095, ImageReader((), (0, 4095)))


def test_a_modality_table_of_12_bits(tmp_path):
    path = save_dicom(tmp_path / "a", RAMP, ModalityLUTSequence=table(RAMP.ravel()[::-1], 12), **FULL_WINDOW)
    assert_grey(path, 1 - RAMP / 4095)


@pytest.mark.parametrize("place", ["SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"])
def test_the_functional_groups_of_an_enhanced_frame(tmp_path, place):
    groups = dicom_item(
        PixelValueTransformationSequence=[dicom_item(RescaleSlope=1, RescaleIntercept=-1024)],
        FrameVOILUTSequence=[dicom_item(WindowCenter=40, WindowWidth=400)],
    )
    path = save_dicom(tmp_path / "a", RAMP, NumberOfFrames=1, **{place: [groups]})
    assert_grey(path, np.clip((RAMP - 864.0) / 399, 0, 1))
    assert_grey(path, np.clip((RAMP - 1024.0) / 1000, 0, 1), ImageReader((), (0, 1000)))
    assert_grey(path, RAMP / 4095, ImageReader.from_dict({"bands": [], "value_range": [0, 4095]}, config()))


@pytest.mark.parametrize("rescaling", [{}, {"RescaleSlope": 1, "RescaleIntercept": 0}])
@pytest.mark.parametrize(("dtype", "bits"), [("uint8", 1), ("uint8", 7), ("uint8", 8), ("uint16", 8)])
def test_eight_bits_or_fewer_need_no_range_and_ignore_one(tmp_path, dtype, bits, rescaling):
    values = (RAMP % 2**bits).astype(dtype)
    path = save_dicom(tmp_path / "a", values, bits=bits, **rescaling)
    for reader in (ImageReader(), ImageReader((), (0, 4000))):
        assert_grey(path, values / (2**bits - 1), reader)


def test_deep_colour_is_shown_whole(tmp_path):
    path = save_dicom(tmp_path / "a", COLOURS * np.uint16(257), "RGB")
    np.testing.assert_array_equal(ImageReader((), (0, 80))(path), COLOURS)


@pytest.mark.parametrize(("encoding", "value"), [("SS", -300), ("US", 65236)])
def test_padding_is_black_and_does_not_enter_the_range(tmp_path, encoding, value):
    file = dicom_file(np.where(RAMP < 500, -300, RAMP.astype(np.int16)), "MONOCHROME1")
    file.add_new("PixelPaddingValue", encoding, value)
    file.save_as(path := tmp_path / "a", enforce_file_format=True)
    reader = ImageReader.fit(config(), [path])
    assert reader.value_range == pytest.approx((500, 4095), abs=5)
    assert_grey(path, np.where(RAMP < 500, 0, (4095 - RAMP) / 3595), reader)


def test_ct_values_below_air_are_padding(tmp_path):
    values = np.where(RAMP < 500, -2000, RAMP.astype(np.int16) - 500)
    path = save_dicom(tmp_path / "a", values, Modality="CT", RescaleSlope=1, RescaleIntercept=-1024)
    assert ImageReader.fit(config(), [path]).value_range[0] == pytest.approx(-1024, abs=5)


@pytest.mark.parametrize("implicit", [True, False])
def test_a_file_without_a_header(tmp_path, implicit):
    file = dicom_file(RAMP, **FULL_WINDOW)
    file.file_meta = pydicom.FileMetaDataset()
    file.save_as(tmp_path / "IM0001", implicit_vr=implicit, little_endian=True)
    assert_grey(tmp_path / "IM0001", RAMP / 4095)


@pytest.mark.parametrize("syntax", ENCODERS)
def test_compressed_files_decode_unless_truncated(tmp_path, syntax):
    assert_grey(save_compressed(tmp_path / "a", syntax, RAMP, 12, **FULL_WINDOW), RAMP / 4095)
    with pytest.raises(DomainClipError, match="truncated"):
        ImageReader()(save_compressed(tmp_path / "a", syntax, RAMP, 12, length=-20, **FULL_WINDOW))
    assert "imagecodecs" not in pydicom.pixels.get_decoder(syntax).available_plugins


@pytest.mark.parametrize("syntax", [uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless])
def test_compressed_colour_and_signed_values(tmp_path, syntax):
    np.testing.assert_array_equal(ImageReader()(save_compressed(tmp_path / "a", syntax, COLOURS, 8, "RGB")), COLOURS)
    bits = 16 if syntax == uid.JPEGLSLossless else 12  # that encoder always writes 16
    twos_complement = ((RAMP.astype(int) - 2048) % 2**bits).astype(np.uint16)
    window = {"WindowCenter": 0, "WindowWidth": 4096, "PixelRepresentation": 1}
    assert_grey(save_compressed(tmp_path / "a", syntax, twos_complement, bits, **window), RAMP / 4095)


def test_slices_keep_their_windows_and_lend_one_to_a_slice_without(tmp_path):
    widths = [300, 400, 500]
    paths = [save_dicom(tmp_path / f"{width}", RAMP, WindowCenter=width / 2, WindowWidth=width) for width in widths]
    bare = save_dicom(tmp_path / "bare", RAMP)
    for training in (paths, [*paths, bare]):
        reader = ImageReader.from_dict(ImageReader.fit(config(), training).to_dict(), config())
        for path, width in zip([*paths, bare], [*widths, 400], strict=True):
            assert_grey(path, np.clip(RAMP / (width - 1), 0, 1), reader)


def test_a_given_range_and_that_of_a_revision_1_model_come_before_windows(tmp_path):
    path = save_dicom(tmp_path / "a", RAMP, WindowCenter=40, WindowWidth=80)
    given = config({"INPUT.VALUE_RANGE": (0, 4095)})
    for reader in (
        ImageReader.fit(given, [path]),
        ImageReader.from_dict(ImageReader.fit(config(), [path]).to_dict(), given),
        ImageReader.from_dict({"bands": [], "value_range": [0, 4095]}, config()),
    ):
        assert_grey(path, RAMP / 4095, reader)


@pytest.mark.parametrize(
    ("values", "centre", "width"),
    [(RAMP + 1000, 128, 256), (RAMP, 30000, 2000), ((RAMP // 16).astype(np.uint8), 2048, 4096)],
    ids=["white", "black", "8 bits"],
)
def test_a_window_that_misses_the_values_is_not_used(tmp_path, caplog, values, centre, width):
    path = save_dicom(tmp_path / "a", values, WindowCenter=centre, WindowWidth=width)
    assert_grey(path, (values - values.min()) / np.ptp(values), ImageReader.fit(config(), [path]))
    assert "miss their values" in caplog.text
    assert np.ptp(ImageReader(revision=1)(path)) <= 16


def test_a_ct_slice_of_air_keeps_its_window(tmp_path):
    tags = {"Modality": "CT", "RescaleSlope": 1, "RescaleIntercept": -1024, "WindowCenter": 40, "WindowWidth": 80}
    assert_grey(save_dicom(tmp_path / "a", RAMP // 100, **tags), 0)
