"""Reading images in threads and in processes, as for a GPU, gives what reading them one by one does."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count, cycle, islice
from types import SimpleNamespace

import numpy as np
import pytest
import rasterio
import torch
from PIL import Image

import domainclip
from domainclip.data import loading, workers
from domainclip.data.images import ImageReader


@pytest.fixture(scope="module")
def model(train, tmp_path_factory):
    return domainclip.load(train("MaPLe", tmp_path_factory.mktemp("run")), settings={"DATALOADER.TEST.BATCH_SIZE": 3})


@pytest.fixture
def paths(data_root):
    return sorted(path for path in (data_root / "custom").rglob("*.*") if path.is_file())[:8]


@pytest.fixture
def use_workers(monkeypatch):
    def use(number=2):
        monkeypatch.setattr(workers, "count", lambda *_: number)
        monkeypatch.setattr(loading, "MANY_FILES", 4)

    return use


@pytest.mark.parametrize("first_files", [0, 3, 8])
def test_workers_give_the_same_predictions_and_errors(first_files, model, paths, use_workers, tmp_path):
    (cut := tmp_path / "cut.png").write_bytes(paths[0].read_bytes()[:200])

    def sources():
        return [*paths[:first_files], np.asarray(Image.open(paths[1])), Image.open(cut), *[cut] * 6, *paths]

    expected = model.predict(sources())
    assert sum(bool(own.error) for own in expected) == 7
    use_workers()
    assert model.predict(sources()) == expected


def test_many_files_are_read_by_processes_that_stay_a_few_batches_ahead(model, paths, use_workers):
    use_workers()
    taken, before = count(), set(multiprocessing.active_children())
    stream = model.stream(path for path, _ in zip(cycle(paths), taken, strict=False))
    assert len(list(islice(stream, 10))) == 10
    assert len(set(multiprocessing.active_children()) - before) == 2
    assert next(taken) < 30
    stream.close()
    assert set(multiprocessing.active_children()) <= before


def test_no_more_processes_start_than_there_are_batches(model, paths, use_workers):
    use_workers(8)
    before = set(multiprocessing.active_children())
    with closing(model.stream(paths)) as stream:
        next(stream)
        assert len(set(multiprocessing.active_children()) - before) == 3


@pytest.mark.parametrize(("megabytes", "processes"), [(16, 0), (64, 3), (1000, 8)])
def test_little_shared_memory_gives_fewer_processes(megabytes, processes, monkeypatch, tmp_path):
    monkeypatch.setattr(workers, "SHARED_MEMORY", tmp_path)
    monkeypatch.setattr(workers.shutil, "disk_usage", lambda _: SimpleNamespace(free=megabytes * 2**20))
    assert workers.startable(8, 32, (224, 224)) == processes


def test_another_thread_does_not_fork(model, paths, train, use_workers, monkeypatch, tmp_path):
    use_workers()
    monkeypatch.delattr(os, "fork")
    with ThreadPoolExecutor(1) as pool:
        assert all(own.label for own in pool.submit(model.predict, paths).result())
        assert (pool.submit(train, "MaPLe", tmp_path).result() / "results.json").is_file()


def test_a_thread_that_may_start_no_process_does_not_look_ahead(model, paths, use_workers, monkeypatch):
    use_workers()
    monkeypatch.setattr(loading, "MANY_FILES", 100)
    taken = count()
    endless = (path for path, _ in zip(cycle(paths), taken, strict=False))
    with ThreadPoolExecutor(1) as pool, closing(model.stream(endless)) as stream:
        assert pool.submit(next, stream).result().label
    assert next(taken) < 30


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_worker_does_not_wait_for_the_threads_of_gdal(tmp_path, monkeypatch):
    monkeypatch.setenv("GDAL_NUM_THREADS", "2")
    with rasterio.open(path := tmp_path / "a.tif", "w", "GTiff", 512, 512, 1, dtype="uint8", compress="lzw") as file:
        file.write(np.random.default_rng(0).integers(0, 256, (1, 512, 512), dtype=np.uint8))
    reader = ImageReader()
    expected = reader(path)
    assert list(workers.in_processes(reader, [path], 1, torch.device("cpu"))) == [expected]
