import io
import logging

import pytest
from data_support import load, names, picture, pictures, sizes, write
from PIL import Image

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


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set/{}", "test_set/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("x/Train Images/{}", "x/Test Images/{}"),
        ("train2017/images/{}", "val2017/images/{}"),
        ("TrainData/{}/images", "eval/{}/images"),
        ("{}/training_set", "{}/test_set"),
        ("{}/images/train", "{}/images/test"),
    ],
)
def test_parts_by_other_names(tmp_path, train, test):
    tested = pictures(map(test.format, "ab"), 2)
    split = load(write(tmp_path, pictures(map(train.format, "ab"), 3) | tested))
    assert (split.labels, sizes(split), names(split, "test")) == (("a", "b"), (6, 0, 4), set(tested))


@pytest.mark.parametrize("unlabelled", [["test"], ["test/test"], ["test1", "samples"]])
def test_a_part_without_labels_is_left_out(tmp_path, unlabelled, caplog):
    split = load(write(tmp_path, pictures(["train/a", "train/b", *unlabelled], 10)))
    assert (split.labels, sizes(split)) == (("a", "b"), (10, 4, 6))
    assert "in no class folder" in caplog.text


@pytest.mark.parametrize(
    "folders",
    [
        ["train", "test"],
        ["train", "test", "extra"],
        ["seg_train/seg_train", "seg_test/seg_test"],
        ["fold1/a", "fold2/a"],
    ],
)
def test_parts_and_batches_are_no_classes(tmp_path, folders):
    with pytest.raises(DomainClipError, match="has no labels"):
        load(write(tmp_path, pictures(folders, 4)))


@pytest.mark.parametrize("inside", [["."], ["p1", "p2", "p3"]])
@pytest.mark.parametrize(
    "classes",
    [
        ("car", "train"),
        ("test_tube", "train_station"),
        ("test_tube", "train"),
        ("test_1", "test_2"),
        ("mask", "no_mask"),
        ("face", "face_mask"),
        ("with_mask", "without_mask"),
        ("label", "logo"),
        ("mask_images", "no_mask_images"),
    ],
)
def test_classes_that_sound_like_parts_or_masks(tmp_path, classes, inside):
    files = pictures([f"{label}/{folder}" for label in classes for folder in inside], 4)
    split = load(write(tmp_path, files))
    assert (split.labels, sum(sizes(split))) == (classes, len(files))


@pytest.mark.parametrize(
    ("image", "masks"),
    [
        ("{c}/images/{n}.png", ["{c}/masks/{n}.png"]),
        ("{c}/images/{n}.png", ["{c}/lung masks/{n}.png", "{c}/infection masks/{n}.png"]),
        ("images/{c}/{n}.png", ["GroundTruth/{c}/{n}.png"]),
        ("{c}/{n}.png", ["{c}/masks/{n}.png"]),
        ("{c}/{n}.png", ["{c}_mask/{n}.png"]),
        ("{c}/{c} ({n}).png", ["{c}/{c} ({n})_mask.png", "{c}/{c} ({n})_mask_1.png"]),
        ("{c}/ISIC_{n}.jpg", ["{c}/ISIC_{n}_Segmentation.png"]),
        ("{c}/img_{n}.png", ["{c}/mask_{n}.png"]),
    ],
)
def test_masks_are_left_out_and_counted(tmp_path, caplog, image, masks):
    caplog.set_level(logging.INFO, "domainclip")
    Image.new("L", (8, 8)).save(black := io.BytesIO(), "PNG")
    photos = {image.format(c=c, n=n): picture(f"{c}{n}") for c in "ab" for n in range(10)}
    write(tmp_path, {mask.format(c=c, n=n): black.getvalue() for mask in masks for c in "ab" for n in range(10)})
    split = load(write(tmp_path, photos))
    assert (split.labels, sizes(split)) == (("a", "b"), (10, 4, 6))
    assert names(split, "train") | names(split, "val") | names(split, "test") == set(photos)
    assert f"Left out {20 * len(masks)} file(s) that are masks" in caplog.text


def test_a_photo_of_a_mask_is_kept(tmp_path):
    files = [f"{start}{n}.jpg" for start in ("mask/", "mask/mask_", "bare/", "bare/no_mask_x") for n in range(2)]
    assert sum(sizes(load(write(tmp_path, {name: picture(name) for name in files})))) == 8


@pytest.mark.parametrize("others", [{}, pictures(["c", "d"], 4)])
def test_volumes_in_class_folders_are_refused_by_name_and_once(tmp_path, others):
    with pytest.raises(DomainClipError, match=r"^[^\n]*NIfTI[^\n]*$"):
        load(write(tmp_path, pictures("ab", 4, "nii") | others))


def test_what_was_understood_takes_a_few_lines(tmp_path, caplog):
    caplog.set_level(logging.INFO, "domainclip")
    folders = [f"{part}/c{c:02}/{part}{p}x" for part in ("train", "test") for c in range(40) for p in "ab"]
    load(write(tmp_path, pictures(folders, 1) | {"README": b"text"}))
    assert len(caplog.messages) == 5
    for fact in ("1 file(s)", "160 images in 40 classes: c00 (4)", "28 more", "given: train 80, test 80", "scenes): 4"):
        assert fact in caplog.text
