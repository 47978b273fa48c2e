"""The feature cache: what it saves, and that it never answers with something stale."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from tiny import assert_same_run, write_clip, write_images

from domainclip.cache import FILE, Cache
from domainclip.clip.image import ImageTower
from domainclip.data.images import ImageReader
from domainclip.encoders.encoder import DomainEncoder
from domainclip.features import FeatureCache, ImageFiles
from domainclip.precision import Precision


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DOMAINCLIP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def count_images(monkeypatch, owner, name):
    """The sizes of the batches that the method gets. That of the probe is 1."""
    sizes, method = [], getattr(owner, name)
    monkeypatch.setattr(
        owner, name, lambda self, images, *more: sizes.append(len(images)) or method(self, images, *more)
    )
    return sizes


@pytest.mark.parametrize("name", ["ZeroshotCLIP", "LinearProbe", "TipAdapter", "LPPlusPlus"])
def test_a_second_run_encodes_nothing_and_ends_the_same(name, train, cache, tmp_path, monkeypatch):
    first = train(name, tmp_path / "first")
    encoded, opened, read = count_images(monkeypatch, ImageTower, "_features"), [], ImageReader.__call__
    monkeypatch.setattr(ImageReader, "__call__", lambda self, path: opened.append(path) or read(self, path))
    assert_same_run(first, train(name, tmp_path / "second"))
    assert encoded == [1]
    assert not opened
    shutil.rmtree(cache)
    assert_same_run(first, train(name, tmp_path / "third"))


def test_dcpls_encoder_is_cached_across_seeds(train, cache, tmp_path, monkeypatch):
    train("DCPL", tmp_path / "first")
    encoded = count_images(monkeypatch, DomainEncoder, "_features")
    train("DCPL", tmp_path / "second", "--seed", 2, **{"OPTIM.MAX_EPOCH": 0})
    assert encoded == [1]


@pytest.mark.parametrize("change", ["weights", "activation", "precision", "transform", "bands", "file"])
def test_nothing_stale_is_used(change, train, cache, tmp_path):
    images, clip = write_images(tmp_path / "images", per_class=4), write_clip(tmp_path / "clip")
    settings = {"DATASET.PATH": images, "MODEL.BACKBONE.NAME": clip, "TRAINER.ZEROSHOTCLIP.PREC": "fp32"}
    before = (train("ZeroshotCLIP", tmp_path / "before", **settings) / "predictions.csv").read_text()
    if change == "weights":
        write_clip(tmp_path / "clip", seed=1)
    elif change == "activation":
        config = json.loads((file := tmp_path / "clip/open_clip_config.json").read_text())
        file.write_text(json.dumps({"model_cfg": {**config["model_cfg"], "quick_gelu": False}}))
    elif change == "file":
        for one, other in zip(images.glob("sand/*"), images.glob("snow/*"), strict=True):
            content = one.read_bytes()
            one.write_bytes(other.read_bytes())
            other.write_bytes(content)
    settings |= {
        "precision": {"TRAINER.ZEROSHOTCLIP.PREC": "bf16"},
        "transform": {"INPUT.INTERPOLATION": "nearest"},
        "bands": {"INPUT.BANDS": "3,2,1"},
    }.get(change, {})
    with_old_cache = train("ZeroshotCLIP", tmp_path / "after", **settings)
    shutil.rmtree(cache)
    assert_same_run(with_old_cache, train("ZeroshotCLIP", tmp_path / "fresh", **settings))
    assert (with_old_cache / "predictions.csv").read_text() != before


def test_views_follow_the_augmentation(train, cache, tmp_path):
    train("TipAdapter", tmp_path / "mild")
    strong = train("TipAdapter", tmp_path / "strong", **{"INPUT.RRCROP_SCALE": "0.1,0.2"})
    shutil.rmtree(cache)
    assert_same_run(strong, train("TipAdapter", tmp_path / "fresh", **{"INPUT.RRCROP_SCALE": "0.1,0.2"}))


def means(images):
    return images.mean(dim=(2, 3))


def new_cache():
    return FeatureCache(means, "weights", Precision.choose("fp32", use_cuda=False), (2, 2))


def keyed(numbers):
    pixels = torch.tensor(numbers).float().view(-1, 1, 1, 1).repeat(1, 3, 2, 2)
    return ImageFiles([f"key{number}" for number in numbers], lambda: pixels)


def test_runs_fill_it_at_once_while_it_is_deleted_and_damaged(cache):
    def work(start):
        own = new_cache()
        for step in range(30):
            numbers = [(start + 3 * step + at) % 40 for at in (0, 1, 1, 2, 9)]
            assert own(keyed(numbers))[:, 0].tolist() == numbers
            if start == 0 and step % 7 == 0:
                shutil.rmtree(cache, ignore_errors=True)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, (0, 5, 11)))
    work(1)
    file = cache / FILE
    for damage in (lambda data: data[:-5000], lambda data: data.replace(b"\x80?", b"\x80>"), lambda _: b"text" * 99):
        file.write_bytes(damage(file.read_bytes()))
        work(2)
    assert file.read_bytes().startswith(b"SQLite")


def test_a_cache_that_cannot_be_written_costs_a_warning(cache, caplog):
    cache.write_text("a file in its place")
    assert new_cache()(keyed([3]))[0].tolist() == [3, 3, 3]
    assert "cannot be cached" in caplog.text


def test_only_the_unchanged_pixels_of_files_are_looked_up(cache):
    features, images = new_cache(), keyed([1, 2]).pixels
    assert type(images) is torch.Tensor
    features(images)
    assert features(ImageFiles(["key1", "key2"], decode=None))[:, 0].tolist() == [1, 2]
    assert features(torch.cat([images, 2 * images]))[:, 0].tolist() == [1, 2, 2, 4]
    images += 1
    assert features(images)[:, 0].tolist() == [2, 3]
    changed_in_place = keyed([1, 5]).pixels
    changed_in_place[0] = 7
    assert features(changed_in_place)[:, 0].tolist() == [7, 5]
    assert features(keyed([1, 5]))[:, 0].tolist() == [1, 5]


def test_the_cache_is_bounded_and_keeps_what_is_in_use(cache, monkeypatch):
    monkeypatch.setenv("DOMAINCLIP_CACHE_MB", "1")
    store = Cache("kind")
    for day in range(30):
        monkeypatch.setattr("domainclip.cache._today", lambda day=day: day)
        assert bool(store.read(["0-0"])) == (day > 0)
        store.write({f"{day}-{number}": bytes(10_000) for number in range(10)})
    assert (cache / FILE).stat().st_size < 1.2e6
    assert store.read(["0-0", "0-1", "29-9"]).keys() == {"0-0", "29-9"}
    assert not Cache("another kind").read(["0-0"])
