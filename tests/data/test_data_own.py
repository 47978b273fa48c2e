import logging

import pytest
from data_support import load, names, picture, pictures, sizes, write

from domainclip.data.names import name_key, readable
from domainclip.errors import DomainClipError


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("DenseResidential", "dense residential"),
        ("storage_tank", "storage tank"),
        ("01_TUMOR", "tumor"),
        ("harbor&port", "harbor and port"),
        ("MRIScan", "mri scan"),
        ("UAVs", "uavs"),
        ("COVID-19", "covid-19"),
        ("forêt", "forêt"),
    ],
)
def test_readable_names(label, name):
    assert readable(label) == name


@pytest.mark.parametrize("pair", [("-1", "1"), ("HER2-", "HER2"), ("1-2", "12"), ("A+", "A-")])
def test_signs_tell_classes_apart(pair):
    assert name_key(pair[0]) != name_key(pair[1])


def test_class_folders_at_any_depth_among_stray_files(tmp_path, caplog):
    caplog.set_level(logging.INFO, "domainclip")
    strays = ["README.md", "x/y/train/Thumbs.db", "x/y/train/._0.jpg", "__MACOSX/x/0.jpg", "x/y/cover.png"]
    write(tmp_path, pictures(["x/y/train", "x/y/OilWell"], 10) | dict.fromkeys(strays, b"stray"))
    (tmp_path / "x/y/OilWell/loop").symlink_to(tmp_path)
    split = load(tmp_path, CLASS_NAMES=("Train=freight train",))
    assert (split.labels, split.classes) == (("OilWell", "train"), ("oil well", "freight train"))
    assert sizes(split) == (10, 4, 6)
    assert "cover.png" in caplog.text
    assert "README.md" in caplog.text


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"train": 5, "valid": 2, "test": 3}, (10, 4, 6)),
        ({"Training": 5, "Testing": 3}, (10, 0, 6)),
        ({"train": 5, "val": 2}, (10, 0, 4)),
        ({"train": 10}, (10, 4, 6)),
    ],
)
def test_part_folders(tmp_path, counts, expected):
    for part, count in counts.items():
        write(tmp_path, pictures([f"{part}/a", f"{part}/b"], count))
    assert sizes(load(tmp_path)) == expected


def test_a_training_copy_of_a_test_image_is_left_out_and_named(tmp_path, caplog):
    write(tmp_path, pictures(["train/a", "train/b", "test/A", "test/b"], 2))
    write(tmp_path, {"train/a/copy.jpg": picture("test/A/0.jpg")})
    split = load(tmp_path)
    assert (split.labels, sizes(split)) == (("A", "b"), (4, 0, 4))
    assert "copy.jpg" in caplog.text
    assert "train/a/copy.jpg" in names(load(tmp_path, SPLIT_BY="file"), "train")


def test_a_class_that_only_the_test_folder_has_is_an_error(tmp_path):
    write(tmp_path, pictures(["train/a", "test/a", "test/b"], 2))
    with pytest.raises(DomainClipError, match="'b' has no train images"):
        load(tmp_path)


def test_folders_within_a_class_stay_whole(tmp_path):
    split = load(write(tmp_path, pictures([f"{c}/patient{p}" for c in "ab" for p in range(5)], 3)))
    train, test = ({name.split("/")[1] for name in names(split, part)} for part in ("train", "test"))
    assert sum(sizes(split)) == 30
    assert not train & test


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (pictures(["only"], 4), "has one class"),
        (pictures(["."], 4), "no labelled images"),
        ({"data.zip": b"PK"}, r"Unpack .*data\.zip"),
    ],
)
def test_a_folder_without_classes(tmp_path, files, message):
    with pytest.raises(DomainClipError, match=message):
        load(write(tmp_path, files))


CLEAN = "path,label,group\n" + "".join(
    f"img/{n}.jpg,{'forêt' if n % 2 else 'storage_tank'},p{n // 4}\n" for n in range(20)
)


@pytest.fixture
def load_table(tmp_path):
    write(tmp_path, pictures(["img"], 20))

    def load_table(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return load(tmp_path / "labels.csv")

    return load_table


def test_table_groups_stay_whole_across_classes(load_table):
    split = load_table(CLEAN)
    train, test = ({int(name[4:-4]) // 4 for name in names(split, part)} for part in ("train", "test"))
    assert split.classes == ("forêt", "storage tank")
    assert sum(sizes(split)) == 20
    assert not train & test


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("ê", "e\u0302"),
        CLEAN.replace("path,label,group", "File Name,CLASS,Patient ID"),
        "sep=;\nMy images\n" + CLEAN.replace(",", ";"),
        CLEAN + CLEAN,
        CLEAN.replace(",p", ",").replace("\nimg/1.jpg", ".0\nimg/1.jpg").replace(",1\n", ",\uff11\n", 1),
    ],
    ids=range(13),
)
def test_tables_as_spreadsheets_save_them(load_table, text):
    assert load_table(text) == load_table(CLEAN)


def test_a_gap_in_the_group_column_is_pointed_out(load_table, caplog):
    load_table(CLEAN.replace(",p0", ",n/a", 1))
    assert "no group on line 2" in caplog.text


def test_table_split_column(load_table):
    parts = ["Train"] * 4 + ["validation"] * 2 + ["TEST"] * 2
    split = load_table("path,label,split\n" + "\n".join(f"img/{n}.jpg,c{n % 2},{p}" for n, p in enumerate(parts)))
    assert (sizes(split), names(split, "test")) == ((4, 2, 2), {"img/6.jpg", "img/7.jpg"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.partition("\n")[2], "needs a header row"),
        ("path,label\n", "lists no images"),
        (CLEAN.replace("label,group", "class,category"), "class, category could be the label"),
        (CLEAN + "img/x.jpg,,p1\n,a,p1", "line 22: the label is missing.\n.*line 23: the path is missing"),
        (CLEAN + "img/x.jpg,harbor, port,p1", "line 22: there are more cells"),
        (CLEAN + "img/0.jpg,forêt,p0", r"line 22: img/0\.jpg is on line 2 too"),
        (CLEAN + "img/x.jpg,forêt,p0", r"x\.jpg: No such file"),
        (CLEAN.replace(",p3", ',"p3', 1), "line 14: a quote is left open"),
        ("path,label,split\nimg/0.jpg,a,holdout", "line 2: the split is 'holdout'"),
        ("path,label\nimg/0.jpg,NaN\nimg/1.jpg,#REF!", "(?s)line 2: the label is missing.*line 3: the label"),
    ],
    ids=range(10),
)
def test_a_faulty_table_gets_its_cause(load_table, text, message):
    with pytest.raises(DomainClipError, match=message):
        load_table(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_table_in_another_encoding_is_not_guessed_at(load_table, encoding):
    with pytest.raises(DomainClipError, match="CSV UTF-8"):
        load_table(CLEAN, encoding)


def test_part_folders_inside_the_class_folders(tmp_path):
    write(tmp_path, pictures(["a/train", "a/Test", "b/train", "b/Test"], 2))
    assert names(load(tmp_path), "test") == set(pictures(["a/Test", "b/Test"], 2))
    write(tmp_path, pictures(["a"], 1))
    with pytest.raises(DomainClipError, match=r"these are in none: .*a/0\.jpg"):
        load(tmp_path)


def test_a_patient_in_two_part_folders_is_not_trained_on(tmp_path, caplog):
    write(tmp_path, pictures(["train/a/p1", "train/a/p2", "train/b/p3", "test/a/p1", "test/b/p4"], 2))
    assert names(load(tmp_path), "train") == set(pictures(["train/a/p2", "train/b/p3"], 2))
    assert "train/a/p1" in caplog.text
