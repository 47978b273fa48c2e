"""Folders and tables that could be misread: each is read rightly, or refused with a way to go on."""

import io
import logging

import pytest
from data_support import load, names, picture, pictures, sizes, write
from PIL import Image

from domainclip.errors import DomainClipError

CLASSES = ("field", "water")


def nested(outer, inner):
    return pictures([f"{a}/{b}" for a in outer for b in inner], 4)


def table(folder, header, row, image="{n}.jpg", name="labels.csv"):
    """24 images, of which the last 8 are `late`, and a row for each."""
    facts = [
        {"n": n, "c": CLASSES[n % 2], "k": n % 2, "other": 1 - n % 2, "three": n % 3, "half": n // 12, "late": n >= 16}
        | {"part": "test" if n >= 16 else "train", "usage": ("Training", "PublicTest", "PrivateTest")[n // 8]}
        | {"sign": 2 * (n % 2) - 1, "opposite": 1 - 2 * (n % 2), "early": n < 16}
        for n in range(24)
    ]
    text = "\n".join([header] * bool(header) + [row.format(**fact) for fact in facts])
    return write(folder, {image.format(**fact): picture(str(fact)) for fact in facts} | {name: text.encode()}) / name


def edit(file, old, new, count=-1):
    file.write_text(file.read_text().replace(old, new, count))
    return file


@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        (("CRC-VAL-7K", "NCT-100K"), ("ADI", "TUM")),
        (("a", "b"), ("s1", "s2")),
        (("v1", "v2"), ("0", "1")),
        (("color", "grayscale"), tuple("abcdefghijklmnop")),
    ],
)
def test_either_level_could_be_the_classes(tmp_path, caplog, outer, inner):
    write(tmp_path, nested(outer, inner))
    with pytest.raises(DomainClipError, match=rf"(?s)classes are {inner[0]}, .*classes are {outer[0]}, .*SPLIT_BY"):
        load(tmp_path)
    assert load(tmp_path / outer[0]).labels == inner
    assert load(tmp_path, SPLIT_BY="file").labels == outer
    assert "outer folders are taken for the classes" in caplog.text


@pytest.mark.parametrize("extra", ["cell_images", "test"])
@pytest.mark.parametrize("classes", [CLASSES, "01"])
def test_the_classes_again_beside_the_classes(tmp_path, extra, classes):
    with pytest.raises(DomainClipError, match=f"{extra} lies beside the classes"):
        load(write(tmp_path, pictures(classes, 4) | nested([extra], classes)))


@pytest.mark.parametrize(
    ("folders", "labels"),
    [
        (["a/p1", "a/p2", "b/p1", "b/p2"], "ab"),
        (["a/s1", "a/s2", "a/s3", "b/s1", "b/s2", "b/s3"], "ab"),
        (["a/ann", "a/bob", "b/cy", "b/di"], "ab"),
        (["0/1", "0/2", "1/3", "1/4"], "01"),
        (["a/train", "b/train"], "ab"),
        (["a", "b", "pred"], "ab"),
        ([f"P0{p}/{c}" for p in range(4) for c in "ab"], "ab"),
    ],
)
def test_folders_with_one_reading(tmp_path, folders, labels):
    assert load(write(tmp_path, pictures(folders, 4))).labels == tuple(labels)


def test_very_few_groups_are_pointed_out(tmp_path, caplog):
    load(write(tmp_path, pictures(["colon/aca", "colon/benign", "lung/scc", "lung/normal"], 4)))
    assert "No class has more than 2 group(s) (aca, benign, normal, scc)" in caplog.text


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (nested(["fold_0", "fold_1"], CLASSES), "If the classes are field, water, give one folder, such as .*fold_0"),
        ({f"{c}/x/x_B0{b}.tif": picture(f"{c}{b}") for c in "ab" for b in "234"}, "one file for each band"),
    ],
)
def test_folds_and_band_files(tmp_path, files, message):
    with pytest.raises(DomainClipError, match=message):
        load(write(tmp_path, files))


@pytest.mark.parametrize(("folder", "heading"), [("{k}", "diagnosis"), ("grade{k}", "label"), ("T{k}N0", "ward")])
def test_a_side_table_leaves_numbered_classes_alone(tmp_path, caplog, folder, heading):
    table(tmp_path, f"image,{heading}", "{n}.jpg,x{three}", folder + "/{n}.jpg")
    assert load(tmp_path).labels == (folder.format(k=0), folder.format(k=1))
    assert "The labels are the folders' names" in caplog.text


def test_a_table_that_replaces_folders_says_so(tmp_path, caplog):
    table(tmp_path, "image,label", "{n}.jpg,{c}", "p{three}/{n}.jpg")
    assert load(tmp_path).labels == CLASSES
    assert "not the folders' names (p0, p1, p2)" in caplog.text


@pytest.mark.parametrize(
    ("image", "other"),
    [("{n}.png", "{n}_tumor.png"), ("{n}.jpg", "{n}m.png"), ("images_png/{n}.png", "mask_png/{n}.png")],
)
@pytest.mark.parametrize("is_mask", [True, False])
def test_masks_by_any_name_must_look_like_masks(tmp_path, image, other, is_mask):
    Image.new("L", (8, 8)).save(black := io.BytesIO(), "PNG")
    for c in "ab":
        folder = tmp_path / c
        write(folder, {image.format(n=n): picture(f"{c}{n}") for n in range(12)})
        write(folder, {other.format(n=n): black.getvalue() if is_mask else picture(f"{n}{c}") for n in range(12)})
    assert sum(sizes(load(tmp_path, SPLIT_BY="file"))) == (24 if is_mask else 48)


@pytest.mark.parametrize(
    ("header", "row", "column", "labels"),
    [
        ("Image,Subject,Group,Age", "{n}.jpg,{n},{c},6{three}", "Group", CLASSES),
        ("image,grade,field,water", "{n}.jpg,{three},{other},{k}", "grade", ("0", "1", "2")),
        ("image,grade,field,water", "{n}.jpg,{three},{other},{k}", "field, water", CLASSES),
        ("image,width", "{n}.jpg,51{k}", "width", ("510", "511")),
        ("image,sex", "{n}.jpg,{c}", "sex", CLASSES),
        ("image,diagnosis,kind,target", "{n}.jpg,x{k},{c},{k}", "kind", CLASSES),
    ],
)
def test_an_uncertain_label_is_asked_for(tmp_path, header, row, column, labels):
    with pytest.raises(DomainClipError, match=r"(no label column was recognised|could be the label).*--label-column"):
        load(file := table(tmp_path, header, row))
    assert load(file, LABEL_COLUMN=column).labels == labels


@pytest.mark.parametrize(
    ("header", "row", "image"),
    [("path,field,water", "{n}.jpg,{opposite},{sign}", "{n}.jpg"), ("id,label", "{n},{c}", "{n:04}.jpg")],
)
def test_signed_one_hot_columns_and_lost_zeros(tmp_path, header, row, image):
    split = load(table(tmp_path, header, row, image))
    assert (split.labels, sum(sizes(split))) == (CLASSES, 24)
    assert all(int(path[-5]) % 2 == label for path, label in split.train)


@pytest.mark.parametrize(("name", "groups"), [("patient{three}_slice{n}", 3), ("case{n}", 0), ("staircase{k}_{n}", 0)])
def test_patients_in_file_names(tmp_path, name, groups):
    file = table(tmp_path, "path,label", "{c}/" + name + ".png,{c}", "{c}/" + name + ".png")
    for split in (load(tmp_path), load(file)):
        assert len(set(split.groups.values())) == groups


def test_the_arms_of_a_study_do_not_merge_its_patients(tmp_path, caplog):
    file = table(tmp_path, "image,patient_id,group,label", "{n}.jpg,{n},arm{half},{c}")
    assert sizes(load(file)) == (12, 4, 8)
    assert "is split by patient_id" in caplog.text
    assert sizes(load(file, GROUP_COLUMN="group")) == (12, 0, 12)


def test_groups_are_counted_after_merging(tmp_path, caplog):
    caplog.set_level(logging.INFO, "domainclip")
    load(table(tmp_path, "image,slide,lesion_id,label", "{n}.jpg,s{n},L{three},{c}"))
    load(table(tmp_path, "image,case_id,lesion_id,label", "{n}.jpg,s{n},L{three},{c}"))
    assert caplog.text.count("scenes): 3, with 24 images") == 2


@pytest.mark.parametrize(
    ("heading", "cell", "expected"),
    [("is_valid", "{late}", (16, 0, 8)), ("is_train", "{early}", (16, 0, 8)), ("Usage", "{usage}", (8, 8, 8))],
)
def test_other_columns_that_give_a_split(tmp_path, heading, cell, expected):
    split = load(table(tmp_path, f"name,label,{heading}", "{n}.jpg,{c}," + cell))
    assert (sizes(split), names(split, "test")) == (expected, {f"{n}.jpg" for n in range(16, 24)})


@pytest.mark.parametrize(
    ("image", "heading", "cell"),
    [("{part}/{n}.jpg", "note", ""), ("{n}.jpg", "stage", "{part}"), ("{n}.jpg", "is_valid", "{early}")],
)
def test_a_split_that_is_not_used_is_pointed_out(tmp_path, caplog, image, heading, cell):
    assert sizes(load(table(tmp_path, f"path,label,{heading}", f"{image},{{c}},{cell}", image))) == (12, 4, 8)
    assert "seems to come with a split" in caplog.text


@pytest.mark.parametrize(
    ("row", "header"),
    [
        ("I{n}.jpg {c} {part}", "path label split"),
        ("p{n} I{n}.jpg {c} cohen", "patient path label source"),
        ("I{n}.jpg {c} 0 0 9 9", "path label left top right bottom"),
        ("I{n},{c}", "path,label"),
    ],
)
def test_a_list_that_needs_a_header_is_read_whole_with_one(tmp_path, row, header):
    with pytest.raises(DomainClipError, match=r"Add a first line|needs a header row"):
        load(table(tmp_path, "", row, "I{n}.jpg"))
    split = load(table(tmp_path, header, row, "I{n}.jpg"))
    assert (split.labels, sum(sizes(split))) == (CLASSES, 24)


def test_labels_made_of_other_labels(tmp_path, caplog):
    file = edit(table(tmp_path, "path,label", "{n}.jpg,{c}"), ",field", ",field+water", 4)
    with pytest.raises(DomainClipError, match=r"several labels .* join its words with _"):
        load(file)
    assert len(load(edit(file, "+", "_")).labels) == 3
    assert not caplog.text
    load(edit(file, "_", " "))
    assert "made of others: field water" in caplog.text


def test_minus_one_among_class_numbers_is_pointed_out(tmp_path, caplog):
    load(edit(table(tmp_path, "path,label", "{n}.jpg,{three}"), ",2", ",-1"))
    assert "'-1' is taken for a class" in caplog.text


def test_unmarked_rows_and_coco_get_their_cause(tmp_path):
    with pytest.raises(DomainClipError, match=r"no class is marked\. If such rows are a class, add a column"):
        load(table(tmp_path, "image,a,b", "{n}.jpg,{k},0"))
    with pytest.raises(DomainClipError, match="COCO annotations"):
        load(write(tmp_path, {"a.json": b'{"images": [], "annotations": [], "categories": []}'}) / "a.json")
