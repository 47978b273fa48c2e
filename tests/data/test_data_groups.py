import numpy as np
import pydicom
import pytest
from data_support import config, load, picture, sizes, write

from domainclip.data.in_memory import list_images
from domainclip.data.splits import load_split

COUNT = 24  # image n is of class n % 2 and of patient n // 4


def patients_in(split, part):
    return {int(sample.path.rpartition("IM")[2].partition(".")[0]) // 4 for sample in getattr(split, part)}


def assert_patients_are_apart(split):
    train, val, test = (patients_in(split, part) for part in ("train", "val", "test"))
    assert sum(sizes(split)) == COUNT
    assert (len(train), len(val), len(test)) == (3, 1, 2)


def fill(pattern, n):
    return pattern.format(n=n, c="ab"[n % 2], p=n // 4, half=n // 2, within=n % 4 // 2, site=n // 12)


def write_images(folder, pattern):
    return write(folder, {fill(f"{pattern}/IM{{n}}.png", n): picture(str(n)) for n in range(COUNT)})


def write_table(folder, header, row):
    rows = [fill(f"IM{{n}}.png,{{c}},{row}", n) for n in range(COUNT)]
    (file := write_images(folder, ".") / "labels.csv").write_text("\n".join([f"path,label,{header}", *rows]))
    return file


def write_dicom(folder, name="{c}/IM{n}.dcm", count=COUNT, **tags):
    for n in range(count):
        file = pydicom.Dataset()
        file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
        file.set_pixel_data(np.full((2, 2), n, "u1"), "MONOCHROME2", 8)
        file.update({tag: fill(value, n) for tag, value in tags.items()})
        (path := folder / fill(name, n)).parent.mkdir(parents=True, exist_ok=True)
        file.save_as(path, enforce_file_format=True)
    return folder


@pytest.mark.parametrize(
    "pattern",
    [
        "{c}/images/p{p}",
        "{c}/export 2024/scans/p{p}",
        "{c}/p{p}/series{within}",
        "{c}/T{within}/patient{p}",
        "patient_{p}/{c}",
        "1000{p}/{c}",
    ],
)
def test_patients_in_folders(tmp_path, pattern):
    split = load(write_images(tmp_path, pattern))
    assert split.labels == ("a", "b")
    assert_patients_are_apart(split)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("case_id", "{p}"),
        ("lesion_id", "HAM_{p}"),
        ("StudyInstanceUID", "1.2.{p}"),
        ("patient_id,study_id", "{p},{half}"),  # study 3 is not patient 3
        ("patient_id,lesion_id", "{p},{within}"),  # counted within each patient
        ("study_id,Subject", "trial{site},{p}"),
        ("study_id,lesion_id", "TRIAL,{p}"),
        ("patient_id,lesion_id", ",L{p}"),
        ("case_id,lesion_id", "{n},L{p}"),
        ("case_id,lesion_id", "{p},1"),
        ("Patient No.", "{p}"),
        ("slide_id,lesion_id", "S{half},L{p}"),
    ],
)
def test_patients_in_columns(tmp_path, header, row):
    assert_patients_are_apart(load(write_table(tmp_path, header, row)))


def test_patients_in_the_paths_of_a_table(tmp_path):
    rows = [fill("patient{p}/study1/IM{n}.png,{c}", n) for n in range(COUNT)]
    (write_images(tmp_path, "patient{p}/study1") / "a.csv").write_text("\n".join(rows))
    assert_patients_are_apart(load(tmp_path / "a.csv"))


@pytest.mark.parametrize(
    "tags",
    [
        {"PatientID": "P{p}", "StudyInstanceUID": "1.2.{n}"},
        {"PatientID": "P{p}", "PatientName": "Site^{site}"},
        {"PatientID": "", "PatientName": "Anonymous", "StudyInstanceUID": "1.2.{p}"},
        {"PatientID": "ANONYMIZED", "PatientName": "Case^{p}"},
        {"PatientID": "XY123", "StudyInstanceUID": "1.2.3", "SeriesInstanceUID": "1.2.3.{p}"},
    ],
)
@pytest.mark.parametrize("name", ["{c}/IM{n}.dcm", "{c}/IM{n}"])
def test_patients_in_dicom_headers(tmp_path, tags, name):
    assert_patients_are_apart(load(write_dicom(tmp_path, name, **tags)))


def test_dicom_files_given_as_a_list(tmp_path):
    write_dicom(tmp_path, "IM{n}.dcm", PatientID="P{p}")
    listing = list_images([tmp_path / f"IM{n}.dcm" for n in range(COUNT)], ["a", "b"] * 12)
    assert_patients_are_apart(load_split(config(), listing))


def test_an_id_that_all_files_share_is_a_patient_only_when_nothing_is_trained(tmp_path, caplog):
    write_dicom(tmp_path, PatientID="P7")
    split = load(tmp_path)
    assert (sizes(split), split.groups) == ((12, 4, 8), {})
    assert "24 DICOM file(s) have no PatientID, or one that all share" in caplog.text
    assert set(load(tmp_path, TEST_ON_ALL=True).groups.values()) == {("p7",)}


def test_headers_are_parsed_once(tmp_path, monkeypatch):
    first = load(write_dicom(tmp_path, PatientID="P{p}"))
    monkeypatch.setattr(pydicom, "dcmread", None)
    assert load(tmp_path).groups == first.groups != {}


@pytest.mark.parametrize(("folder", "cell", "header"), [("P_{p}", "p {p}", "P{p}"), ("00{p}", "{p}.0", "{p}")])
def test_a_patient_has_one_name_wherever_it_is_given(tmp_path, folder, cell, header):
    write_images(tmp_path / "folders", f"{{c}}/{folder}")
    sources = [
        tmp_path / "folders",
        write_table(tmp_path / "patients", "Patient ID", cell),
        write_table(tmp_path / "cases", "case_id", cell),
    ]
    expected = set(load(write_dicom(tmp_path / "dicom", PatientID=header)).groups.values())
    assert len(expected) == 6
    for source in sources:
        assert expected == {groups[:1] for groups in load(source).groups.values()}
