import numpy as np
import pydicom
import pytest
from PIL import Image

from domainclip.data.formats import is_image, unsupported_cause


def save_dicom_object(path, storage_class, pixels=False, header=True):
    file = pydicom.Dataset()
    file.SOPClassUID, file.SOPInstanceUID = storage_class, "1.2.3"
    if pixels:
        file.set_pixel_data(np.zeros((4, 4), np.uint8), "MONOCHROME2", 8)
    file.file_meta = pydicom.FileMetaDataset()
    file.save_as(path, enforce_file_format=header, implicit_vr=True)
    return str(path)


def test_an_ordinary_suffix_is_enough():
    assert all(map(is_image, ["absent/a.JPG", "absent/a.tif", "absent/a.vrt", "absent/a.dcm"]))
    assert not any(map(is_image, ["absent/a.txt", "absent/jpg", "absent.png/a"]))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "JPEG2000"])
def test_an_image_is_known_by_its_content_unless_it_belongs_to_another(tmp_path, kind):
    images, others = ["a", "a.jpg_large", "a.gtiff", "a.001"], ["a.tif.ovr", "a.tif.msk", "a.jpg.bak", "a.svs"]
    for name in images + others:
        Image.new("RGB", (8, 8)).save(tmp_path / name, kind)
    (tmp_path / "LICENSE").write_text("BM is a text, not a bitmap.")
    assert {path.name for path in tmp_path.iterdir() if is_image(str(path))} == set(images)


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("name", ["IM0001", "a.dcm"])
def test_only_dicom_files_with_pixels_are_images(tmp_path, name, header):
    for kind in (pydicom.uid.CTImageStorage, pydicom.uid.ParametricMapStorage):
        assert is_image(save_dicom_object(tmp_path / name, kind, True, header))
    for kind in (pydicom.uid.MediaStorageDirectoryStorage, pydicom.uid.BasicTextSRStorage, pydicom.uid.RTPlanStorage):
        assert not is_image(save_dicom_object(tmp_path / name, kind, False, header))


def test_a_header_tells_envi_from_analyze(tmp_path):
    for name, header in [("envi", b"ENVI\nsamples = 4"), ("analyze", (348).to_bytes(4, "little"))]:
        (tmp_path / f"{name}.hdr").write_bytes(header)
        for suffix in ("img", "dat"):
            (tmp_path / f"{name}.{suffix}").write_bytes(bytes(16))
    assert {path.name for path in tmp_path.iterdir() if is_image(str(path))} == {"envi.img", "envi.dat"}
    assert "Analyze" in unsupported_cause(str(tmp_path / "analyze.img"))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a.nii", "NIfTI"),
        ("a.NII.gz", "NIfTI"),
        ("a.svs", "whole slides"),
        ("a.npz", "domainclip.fit"),
        ("a.heic", "HEIC"),
    ],
)
def test_formats_that_are_not_read_are_named(name, cause):
    assert cause in unsupported_cause(name)
    assert not is_image(name)
    assert unsupported_cause("a.tar.gz") == unsupported_cause("a.png") == ""
