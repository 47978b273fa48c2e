import json
import os
import shutil

import pytest
from data_support import config, load, names, picture, pictures, sizes, write

from domainclip.data import digests
from domainclip.data.splits import load_split
from domainclip.errors import DomainClipError


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "scenes", pictures("abc", 30))


def test_digits_keep_their_split_from_release_to_release(tmp_path):
    split = load_split(config(NAME="Digits", ROOT=tmp_path, NUM_SHOTS=16, SUBSAMPLE_CLASSES="base"))
    assert (sizes(split), split.fingerprint) == ((80, 20, 271), "1fd590b17936b3b6")


def test_run_seed_draws_the_shots_and_split_seed_the_parts(folder):
    first, second = (load(folder, seed, NUM_SHOTS=5) for seed in (0, 1))
    assert first == load(folder, 0, NUM_SHOTS=5)
    assert sizes(first) == (15, 12, 27)
    assert first.test == second.test
    assert first.train != second.train
    assert first.fingerprint != second.fingerprint
    assert load(folder, SPLIT_SEED=1).test != first.test


def test_shots_are_capped_by_the_class_and_validation_can_stay_whole(folder):
    assert sizes(load(folder, NUM_SHOTS=32)) == (45, 12, 27)
    assert sizes(load(folder, NUM_SHOTS=1)) == (3, 3, 27)
    assert sizes(load(folder, NUM_SHOTS=1, FULL_VAL=True)) == (3, 18, 27)


def test_base_and_new_are_the_halves_numbered_from_zero(folder):
    whole, base, new = (load(folder, NUM_SHOTS=2, SUBSAMPLE_CLASSES=half) for half in ("all", "base", "new"))
    assert (base.labels, new.labels) == (("a", "b"), ("c",))
    assert {sample.label for sample in new.test} == {0}
    assert names(base, "train") | names(new, "train") == names(whole, "train")


def test_a_moved_and_renamed_copy_has_the_same_split_and_is_not_written_to(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "elsewhere")
    for path in list(copy.glob("*/*")):
        path.rename(path.with_name(f"{99 - int(path.stem)}.JPG"))
    before = sorted(copy.rglob("*"))
    assert load(copy).fingerprint == load(folder).fingerprint
    assert sorted(copy.rglob("*")) == before


def test_identical_files_straddle_only_when_split_by_file(tmp_path):
    write(tmp_path, {f"{c}/{n}-{copy}.jpg": picture(c + n) for c in "ab" for n in "0123456" for copy in "xyz"})

    def common(split):
        return {name[:3] for name in names(split, "train")} & {name[:3] for name in names(split, "test")}

    assert not common(load(tmp_path))
    assert common(load(tmp_path, SPLIT_BY="file"))


def test_one_image_in_two_classes_is_pointed_out(folder, caplog):
    shutil.copy(folder / "a/0.jpg", folder / "b/copy.jpg")
    load(folder)
    assert "also in another class" in caplog.text
    assert str(folder / "a/0.jpg") in caplog.text


def test_testing_on_all_images_leaves_none_to_train_on(folder):
    assert sizes(load(folder, TEST_ON_ALL=True, NUM_SHOTS=4)) == (0, 0, 90)


def test_all_problems_are_reported_at_once(folder):
    (folder / "empty").mkdir()
    (folder / "a/gone.jpg").symlink_to("nowhere")
    write(folder, {"lonely/0.jpg": picture("alone"), "b/blank.jpg": b""})
    write(folder, {f"damaged/{n}.jpg": b"<html>%d" % n for n in range(2)})
    with pytest.raises(DomainClipError) as caught:
        load(folder)
    for expected in (
        f"'empty' is empty: {folder / 'empty'}",
        f"'lonely' is too small: {folder / 'lonely'}",
        f"cannot be found: {folder / 'a/gone.jpg'}",
        "blank.jpg: the file is empty",
        "it is HTML",
    ):
        assert expected in str(caught.value)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("SPLIT", (0.5, 0.5)),
        ("SPLIT", (50, 20, 30)),
        ("SPLIT", (1.5, -0.5, 0)),
        ("SPLIT_BY", "patient"),
        ("SUBSAMPLE_CLASSES", "novel"),
        ("NUM_SHOTS", 0),
        ("CLASS_NAMES", ("z=zebra",)),
        ("CLASS_NAMES", ("a=b",)),
        ("SPLIT_FILE", "absent.json"),
        ("PATH", "absent"),
    ],
)
def test_a_bad_setting_is_named(folder, key, value):
    with pytest.raises(DomainClipError, match=rf"DATASET\.{key}\b"):
        load_split(config(**{"PATH": folder, key: value}))


def test_episodes_need_a_declared_partition(folder):
    with pytest.raises(DomainClipError, match="Custom declares no classes for episodes"):
        load_split(config({"EPISODES.WAYS": 5}, PATH=folder))


def test_a_coop_split_file_gives_parts_order_and_names(folder, tmp_path):
    classes = [("c", 0, "sea_ice"), ("a", 1, "lake")]
    content = {
        part: [[f"{name}/{number}.jpg", label, text] for name, label, text in classes]
        for number, part in enumerate(("train", "val", "test"))
    }
    (file := tmp_path / "split.json").write_text(json.dumps(content))
    split = load(tmp_path, SPLIT_FILE=file)
    assert split.classes == ("sea ice", "lake")
    assert split.test == [(str(folder / "c/2.jpg"), 0), (str(folder / "a/2.jpg"), 1)]

    (folder / "a/1.jpg").unlink()
    with pytest.raises(DomainClipError, match=r"lists a/1\.jpg, which matches 0 images"):
        load(tmp_path, SPLIT_FILE=file)


class TestIndex:
    @pytest.fixture
    def reads(self, monkeypatch, tmp_path):
        monkeypatch.setenv("DOMAINCLIP_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(digests, "SETTLING_NS", -(10**9))
        reads, digest = [], digests.file_digest
        monkeypatch.setattr(digests, "file_digest", lambda path: reads.append(path) or digest(path))
        return reads

    def test_only_a_changed_file_is_read_again_even_with_its_old_size_and_time(self, folder, reads):
        before = load(folder)
        status = (changed := folder / "a/0.jpg").stat()
        while changed.stat().st_ctime_ns == status.st_ctime_ns:
            changed.write_bytes(picture("another"))
            os.utime(changed, ns=(status.st_atime_ns, status.st_mtime_ns))
        reads.clear()
        assert load(folder).fingerprint != before.fingerprint
        assert reads == [str(changed)]

    def test_files_that_have_just_changed_are_not_remembered(self, folder, reads, monkeypatch):
        monkeypatch.setattr(digests, "SETTLING_NS", 10**12)
        assert load(folder) == load(folder)
        assert len(reads) == 180

    def test_a_damaged_or_unwritable_cache_changes_nothing(self, folder, reads, tmp_path, monkeypatch):
        before = load(folder)
        (index,) = (tmp_path / "cache").rglob("*.json")
        index.write_text("{")
        assert load(folder) == before
        monkeypatch.setenv("DOMAINCLIP_CACHE", str(index))
        assert load(folder) == before
