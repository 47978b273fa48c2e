import re
from pathlib import Path

import pytest
from data_support import config, load, names, picture, pictures, rarred, sizes, write

from domainclip.config import SHIPPED, read_config_file
from domainclip.data.splits import load_split
from domainclip.errors import DomainClipError
from domainclip.registry import DATASETS

PAPERS = [
    "UCM",
    "AID",
    "WHURS19",
    "NWPU",
    "MLRSNet",
    "PatternNet",
    "RSSCN7",
    "RSICD",
    "BTMRI",
    "CHMNIST",
    "CCBTM",
]


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    for name in PAPERS:
        monkeypatch.setattr(DATASETS.get(name), "sources", ())


@pytest.mark.parametrize("name", PAPERS)
def test_each_has_its_configs_and_its_entry_in_the_docs(name):
    assert read_config_file(name.lower(), "datasets")[1] == {"DATASET.NAME": name}
    _, v2 = read_config_file(f"{name.lower()}v2", "datasets")
    assert (v2["DATASET.NAME"], v2["DATASET.TEST_ON_ALL"]) == (name, "True")
    dataset = DATASETS.get(name)
    docs = (SHIPPED.parent / "docs/datasets.md").read_text(encoding="utf-8")
    (row,) = re.findall(rf"(?m)^\| `{name.lower()}` \| {dataset.domain} .*", docs)
    assert all(fact in row for fact in (dataset.credit, dataset.licence, f"{dataset.size:,}"))


@pytest.mark.parametrize("name", PAPERS)
def test_class_order_is_the_reference_order(name, shared):
    sheet = (shared / "facts/datasets.md").read_text(encoding="utf-8")
    section = re.split(r"\n### [34]\.\d ", sheet)[1 + PAPERS.index(name)]
    folders = [Path(folder).name for folder in re.findall(r"(?m)^\| \d+ \| `(.+?)`", section)]
    assert list(DATASETS.get(name).classes) == folders


@pytest.mark.parametrize(
    ("name", "novel"),
    [
        ("RSSCN7", "gParking fResident dRiverLake"),
        ("CHMNIST", "04_LYMPHO 06_MUCOSA 02_STROMA 01_TUMOR"),
        ("CCBTM", "meningioma_tumor pituitary_tumor"),
        ("WHURS19", "Park Parking Pond Port Residential River Viaduct footballField railwayStation"),
    ],
)
def test_a_copy_in_another_case_and_depth_has_the_authors_novel_classes(tmp_path, name, novel):
    write(tmp_path / name / "my/copy", pictures(map(str.upper, DATASETS.get(name).classes), 2))
    assert load_split(config(NAME=name, ROOT=tmp_path, SUBSAMPLE_CLASSES="new")).labels == tuple(novel.split())


def test_an_incomplete_copy_is_pointed_out(tmp_path, caplog):
    write(tmp_path, pictures(["glioma_tumor", "normal_brain"], 2))
    with pytest.raises(DomainClipError, match=r"'meningioma' is missing from .* The same holds for pituitary"):
        load(tmp_path, NAME="BTMRI")
    assert "has 4 images, but a complete copy has 7023" in caplog.text


def test_versions_of_a_ccbtm_scan_stay_together_unless_split_by_file(tmp_path):
    versions = ("", "_BR_", "_DA_", "_HF_", "_RO_", "_SP_", "_VF_")
    files = [f"Data/{kind}_{n}{version}.jpg" for kind in "NGMP" for n in range(4) for version in versions]
    write(tmp_path, {name: picture(name) for name in files})

    def common(split):
        return {name[:8] for name in names(split, "train")} & {name[:8] for name in names(split, "test")}

    split = load(tmp_path, NAME="CCBTM")
    assert all(split.labels[label][0].upper() == Path(path).name[0] for path, label in split.test)
    assert (sizes(split), common(split)) == ((56, 28, 28), set())
    assert common(load(tmp_path, NAME="CCBTM", SPLIT_BY="file"))


def test_rsicd_takes_its_labels_from_the_packed_lists(tmp_path):
    classes = list(DATASETS.get("RSICD").classes)
    write(tmp_path, pictures(["RSICD_images"], len(classes)))
    with pytest.raises(DomainClipError, match=r"txtclasses_rsicd\.rar"):
        load(tmp_path, NAME="RSICD")
    lists = {f"txtclasses_rsicd/{label}.txt": b"%d.jpg\n" % number for number, label in enumerate(classes)}
    split = load(write(tmp_path, {"txtclasses_rsicd.rar": rarred(lists)}), NAME="RSICD", TEST_ON_ALL=True)
    assert [(Path(path).stem, label) for path, label in split.test] == [(str(n), n) for n in range(31)]


@pytest.mark.parametrize(
    ("name", "counts"),
    [("UCM", (10, 5, 6)), ("WHURS19", (9, 5, 5)), ("NWPU", (25, 10, 10)), ("AID", (16, 7, 7))],
)
def test_episodes_get_all_images_of_disjoint_classes(tmp_path, name, counts):
    dataset = DATASETS.get(name)
    write(tmp_path, pictures(dataset.classes, 2))
    split = load_split(config({"EPISODES.WAYS": 5}, NAME=name, PATH=tmp_path, NUM_SHOTS=1))
    assert len(split.classes) == sum(counts)
    assert sizes(split) == tuple(2 * count for count in counts)
    assert {split.labels[label] for _, label in split.test} == set(dataset.episode_test)
