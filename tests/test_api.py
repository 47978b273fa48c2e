"""`domainclip.fit`, `train` and `load`, as a Python program calls them."""

import logging
import os
import random
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from tiny import COLOURS, assert_same_run, values

import domainclip
from domainclip import progress
from domainclip.clip import Clip
from domainclip.commands import main
from domainclip.precision import Precision


@pytest.fixture(scope="module")
def paths(data_root):
    return sorted(data_root.glob("custom/*/*.png"))


@pytest.fixture(scope="module")
def labels(paths):
    return [path.parent.name for path in paths]


@pytest.fixture(scope="module")
def arrays(paths):
    return np.stack([np.asarray(Image.open(path)) for path in paths])


@pytest.fixture(scope="module")
def tiny(backbone):
    return {"MODEL.BACKBONE.NAME": backbone}


def test_the_readmes_example(arrays, labels, backbone, tmp_path, monkeypatch):
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    load = Clip.load
    monkeypatch.setattr(Clip, "load", lambda _, *more, **named: load(backbone, *more, **named))
    monkeypatch.chdir(tmp_path)
    exec(code, variables := {"images": arrays, "labels": labels, "new_images": arrays[::12]})
    assert len(code.strip().splitlines()) <= 5
    assert [prediction.label for prediction in variables["predictions"]] == list(COLOURS)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert domainclip.load("model").predict(arrays[::12]) == variables["predictions"]


@pytest.mark.parametrize("form", ["paths", "pictures", "arrays", "tensor"])
def test_fit_takes_images_in_any_form(form, paths, arrays, labels, tiny):
    pictures = (Image.open(path) for path in paths)
    images = {"paths": paths, "pictures": pictures, "arrays": list(arrays), "tensor": torch.tensor(arrays)}[form]
    model = domainclip.fit(images, np.array(labels), settings=tiny)
    assert (model.labels, model.accuracy, model.results["total"]) == (tuple(COLOURS), 100, 72)
    assert 0 <= model.zero_shot_accuracy < 100


def test_a_folder_and_its_paths_give_the_same_model_as_the_command(paths, labels, data_root, tiny, tmp_path):
    main(["fit", str(data_root / "custom"), "--out", str(tmp_path / "command"), *tiny, *tiny.values()])
    domainclip.fit(data_root / "custom", out=tmp_path / "folder", settings=tiny)
    assert_same_run(tmp_path / "command", tmp_path / "folder")
    domainclip.fit(paths, labels, settings=tiny).save(tmp_path / "paths")
    torch.testing.assert_close(values(tmp_path / "paths"), values(tmp_path / "command"))


def test_groups_stay_on_one_side(arrays, labels, tiny, tmp_path):
    groups = np.arange(len(labels)) % 4
    model = domainclip.fit(arrays, labels, groups, shots=2, out=tmp_path, settings=tiny)
    tested = [int(number) for number in re.findall(r"images\[(\d+)\]", (tmp_path / "predictions.csv").read_text())]
    assert len(tested) == model.results["total"] == 18 * len(set(groups[tested])) > 0


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (np.zeros((3, 9, 9), "u1"), None, "need labels"),
        (np.zeros((3, 9, 9), "u1"), "aab", "labels must be a list"),
        (np.zeros((3, 9, 9), "u1"), ["a", "b"], "3 images, but 2 labels"),
        (np.zeros((2, 9, 9), "u1"), ["a", None], r"labels\[1\] is None"),
        (np.zeros((2, 9, 9), "u1"), [1.0, np.nan], r"labels\[1\] is nan"),
        (np.zeros((2, 9, 9), "u1"), np.eye(2), r"labels\[0\] holds 2 values"),
        (np.zeros((2, 81), "u1"), ["a", "b"], r"shape \(81,\)"),
        (np.zeros((2, 9, 9), "u1"), ["a", "a"], "one class"),
        ([], [], "No images"),
        (".", ["a"], "has its own labels"),
    ],
)
def test_wrong_arguments_are_named(images, labels, message, tiny):
    with pytest.raises(domainclip.DomainClipError, match=message):
        domainclip.fit(images, labels, settings=tiny)


def test_train_is_the_command(train, data_root, tiny, tmp_path):
    short = {"OPTIM.MAX_EPOCH": 3, "DATALOADER.TRAIN_X.BATCH_SIZE": 4, "DATASET.ROOT": data_root, **tiny}
    model = domainclip.train("CoOp", "custom", shots=2, seed=1, out=tmp_path / "python", settings=short)
    assert_same_run(tmp_path / "python", train("CoOp", tmp_path / "command"))
    assert domainclip.train("CoOp", "custom", shots=2, seed=1, settings=short).accuracy == model.accuracy
    with pytest.raises(domainclip.DomainClipError, match="holds a run"):
        model.save(tmp_path / "command")


def test_a_saved_model_keeps_the_settings_that_it_was_loaded_with(train, arrays, tmp_path):
    model = domainclip.load(train("Blend", tmp_path / "run"), settings={"INPUT.BANDS": (3, 2, 1)})
    model.save(tmp_path / "swapped")
    assert domainclip.load(tmp_path / "swapped").predict(arrays[0])[0].label == "red_roof"
    with pytest.raises(domainclip.DomainClipError, match="list of classes cannot be saved"):
        domainclip.load(tmp_path / "run", ["snow", "ice"]).save(tmp_path / "other")


def test_a_checkpoint_of_dassls_predicts_given_its_settings_and_classes(train, arrays, paths, tiny, tmp_path):
    ours = train("CoOp", tmp_path / "ours", **{"TRAINER.COOP.N_CTX": 3})
    (tmp_path / "dassl/prompt_learner").mkdir(parents=True)
    torch.save({"state_dict": values(ours), "epoch": 3}, file := tmp_path / "dassl/prompt_learner/model.pth.tar-3")
    (tmp_path / "coop.yaml").write_text("TRAINER:\n  COOP:\n    N_CTX: 3")
    model = domainclip.load(file, list(COLOURS), {"TRAINER.NAME": "CoOp", **tiny}, tmp_path / "coop.yaml")
    assert model.predict(arrays[:3]) == domainclip.load(ours).predict(arrays[:3])
    command = ["predict", str(tmp_path / "dassl"), str(paths[0]), "--out", str(tmp_path / "out.csv")]
    with pytest.raises(SystemExit, match=r"neither its method nor its classes.*--set KEY VALUE"):
        main(command)
    settings = ["--set", "TRAINER.NAME", "CoOp", "--set", *tiny, *tiny.values(), "--set", "TRAINER.COOP.N_CTX", "3"]
    main([*command, "--classes", ",".join(COLOURS), *settings])
    assert f",{model.predict(paths[0])[0].label}," in (tmp_path / "out.csv").read_text().splitlines()[1]


def process_state():
    loggers = [logging.getLogger(name) for name in ("", "domainclip", "open_clip.factory")]
    return (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        torch.get_rng_state().tolist(),
        torch.get_deterministic_debug_mode(),
        torch.utils.deterministic.fill_uninitialized_memory,
        torch.is_grad_enabled(),
        torch.get_num_threads(),
        {key: value for key, value in os.environ.items() if key != "PYTEST_CURRENT_TEST"},
        [(logger.level, list(logger.handlers), logger.propagate) for logger in loggers],
    )


def test_the_callers_process_is_left_alone(arrays, labels, encoder, tiny, tmp_path, capsys, caplog):
    dcpl = {"TRAINER.DCPL.ENCODER": encoder, "TRAINER.DCPL.ENCODER_SIZE": 32, "OPTIM.MAX_EPOCH": 1, **tiny}
    domainclip.fit(arrays, labels, trainer="DCPL", shots=1, settings=dcpl)  # libraries set some things on import
    random.random(), np.random.random(), torch.rand(1)
    before = process_state()
    domainclip.fit(arrays, labels, trainer="DCPL", shots=1, settings=dcpl).save(tmp_path)
    domainclip.load(tmp_path).predict(arrays[:2])
    assert process_state() == before
    assert (capsys.readouterr().out, [record for record in caplog.records if "domainclip" in record.name]) == ("", [])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_model_is_loaded_and_used_without_gradients(mode, train, arrays, tmp_path):
    expected = domainclip.load(train("MaPLe", tmp_path)).predict(arrays[:2])
    with mode():
        assert domainclip.load(tmp_path).predict(arrays[:2]) == expected


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_fit_takes_numpys_numbers_and_turns_gradients_on(mode, arrays, labels, tiny):
    settings = {"OPTIM.MAX_EPOCH": np.int64(1), "OPTIM.LR": np.float32(0.5), "INPUT.BANDS": np.arange(1, 4), **tiny}
    with mode():
        model = domainclip.fit(arrays, labels, trainer="CoOp", shots=np.int64(1), seed=np.int64(3), settings=settings)
    assert (model.results["seed"], model.cfg.OPTIM.LR, model.reader.bands) == (3, 0.5, (1, 2, 3))


def test_without_onednns_private_operators_nothing_is_packed(monkeypatch):
    monkeypatch.setattr("domainclip.precision._has", lambda *_: True)
    precision = Precision(torch.device("cpu"), torch.bfloat16)
    assert precision.packs_matrices == torch.backends.mkldnn.is_available()
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    assert not precision.packs_matrices


def test_progress_is_printed_in_lines_without_a_terminal(monkeypatch, capsys):
    assert list(progress.progress(range(3), "Quick", "steps")) == [0, 1, 2]
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    list(progress.progress(range(2), "Slow", "steps"))
    lines = capsys.readouterr().err.split("\n")
    assert [line.partition(" after")[0] for line in lines] == [*(f"Slow: {n} of 2 steps" for n in range(3)), ""]
