"""Seeds, interruptions, and everything that must stop a run rather than spoil it."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from safetensors import safe_open
from safetensors.torch import save_file
from tiny import assert_same_run, results, values, write_clip, write_encoder, write_images

from domainclip.data import loading, workers
from domainclip.engine.learner import Learner
from domainclip.engine.model_file import find_model

EVERY_STEP = {"TRAIN.RESUME_SECONDS": 0, "OPTIM.MAX_EPOCH": 2}


def die_at_call(monkeypatch, owner, name, number):
    real, calls = getattr(owner, name), []

    def dying(*args, **named):
        calls.append(1)
        if len(calls) == number:
            raise KeyboardInterrupt
        return real(*args, **named)

    monkeypatch.setattr(owner, name, dying)


@pytest.fixture(scope="module")
def coop(train, tmp_path_factory):
    return train("CoOp", tmp_path_factory.mktemp("coop"))


def test_zero_is_a_seed(train, coop, tmp_path):
    zero = train("CoOp", tmp_path / "a", "--seed", 0)
    assert_same_run(zero, train("CoOp", tmp_path / "b", "--seed", 0))
    assert results(zero)["seed"] == 0
    assert not torch.equal(values(zero)["ctx"], values(coop)["ctx"])


@pytest.mark.parametrize("many_files", [2, 1000])
def test_workers_do_not_change_the_result(many_files, train, coop, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "count", lambda *_: 2)
    monkeypatch.setattr(loading, "MANY_FILES", many_files)
    assert_same_run(coop, train("CoOp", tmp_path))


@pytest.mark.parametrize(
    ("name", "final"), [("DCPL", "last_step"), ("OTAT", "last_step"), ("OTAT", "best_val"), ("TwoStage", "last_step")]
)
def test_a_run_stopped_at_any_step_resumes_exactly(name, final, train, tmp_path, monkeypatch):
    options = {**EVERY_STEP, "TEST.FINAL_MODEL": final}
    unbroken = train(name, tmp_path / "unbroken", **options)
    for _ in range(5):  # of six steps, each attempt does one
        with monkeypatch.context() as patch:
            die_at_call(patch, Learner, "step", 2)
            with pytest.raises(SystemExit, match="130"):
                train(name, tmp_path / "broken", **options)
    assert_same_run(unbroken, train(name, tmp_path / "broken", **options))
    assert "Resuming after step 5 of 6" in (tmp_path / "broken/log.txt").read_text()
    assert not (tmp_path / "broken/resume.pt").exists()


@pytest.mark.parametrize("file", ["run.json", "resume.pt", "model.safetensors", "predictions.csv", "results.json"])
def test_a_run_stopped_while_saving_resumes_exactly(file, train, coop, tmp_path, monkeypatch):
    replace = Path.replace

    def dying(path, target):
        if target.name == file:
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", dying)
        with pytest.raises(SystemExit, match="130"):
            train("CoOp", tmp_path, **{"TRAIN.RESUME_SECONDS": 0})
    assert_same_run(coop, train("CoOp", tmp_path))


def test_a_process_killed_with_half_a_file_written_resumes_exactly(train, arguments, coop, tmp_path):
    program = """
import os, pathlib, signal, sys, torch
from domainclip.commands import main
replace = pathlib.Path.replace
def dying(path, target):
    if target.name == "resume.pt" and torch.load(path)["learner"]["steps_done"] == 5:
        os.truncate(path, 100)
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(path, target)
pathlib.Path.replace = dying
main(["train", *sys.argv[1:]])
"""
    command = [sys.executable, "-P", "-c", program, *arguments("CoOp", tmp_path, **{"TRAIN.RESUME_SECONDS": 0})]
    assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
    elsewhere = train("CoOp", tmp_path / "elsewhere", "--resume", tmp_path)
    for folder in (elsewhere, train("CoOp", tmp_path)):
        assert_same_run(coop, folder)
        assert "Resuming after step 4 of 9" in (folder / "log.txt").read_text()
    assert not list(tmp_path.glob(".*.partial"))


def test_a_finished_run_is_not_trained_again_even_after_its_data_moved(train, coop, data_root, tmp_path, monkeypatch):
    shutil.copytree(coop, tmp_path / "run")
    shutil.copytree(data_root, tmp_path / "moved")
    monkeypatch.delattr(Learner, "step")
    assert_same_run(coop, train("CoOp", tmp_path / "run", "--root", tmp_path / "moved"))


def test_a_folder_with_another_run_is_refused(train, coop, tmp_path):
    before = {file.name: file.read_bytes() for file in coop.glob("[!.]*.*")}
    with pytest.raises(SystemExit, match=r"holds another run: OPTIM\.LR is 0\.1 now and was 0\.002\."):
        train("CoOp", coop, **{"OPTIM.LR": 0.1})
    with pytest.raises(SystemExit, match="the data's fingerprint is"):
        train("CoOp", coop, "--root", write_images(tmp_path / "data/custom", per_class=10).parent)
    with pytest.raises(SystemExit, match="the backbone's fingerprint is"):
        train("CoOp", coop, "--backbone", write_clip(tmp_path / "clip", seed=1))
    with pytest.raises(SystemExit, match="SEED is 2 now and was 1"):
        train("CoOp", tmp_path / "other", "--resume", coop, "--seed", 2)
    assert before == {file.name: file.read_bytes() for file in coop.glob("[!.]*.*")}


def test_a_folder_in_use_is_refused(train, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(SystemExit, match="Another run is at work"):
        train("CoOp", tmp_path)


def test_evaluation_needs_the_checkpoint(train, coop, tmp_path):
    with pytest.raises(SystemExit, match="needs the --model-dir"):
        train("CoOp", tmp_path, "--eval-only")
    with pytest.raises(SystemExit, match="There is no model in"):
        train("CoOp", tmp_path, "--eval-only", "--model-dir", tmp_path / "missing")
    with pytest.raises(SystemExit, match="no model of epoch 7"):
        train("CoOp", tmp_path, "--eval-only", "--model-dir", coop, "--load-epoch", 7)
    with pytest.raises(SystemExit, match="no run to resume"):
        train("CoOp", tmp_path, "--resume", tmp_path / "missing")
    assert not (tmp_path / "results.json").exists()


def test_a_model_is_evaluated_only_as_it_was_trained(train, coop, tmp_path):
    flags = "--eval-only", "--model-dir", coop
    with pytest.raises(SystemExit, match="CLASS_TOKEN_POSITION is 'front' now and was 'end'"):
        train("CoOp", tmp_path, *flags, **{"TRAINER.COOP.CLASS_TOKEN_POSITION": "front"})
    dcpl, other = train("DCPL", tmp_path / "dcpl"), write_encoder(tmp_path / "other", seed=1, depth=1, embed_dim=48)
    with pytest.raises(SystemExit, match="trained on other encoder weights"):
        train("DCPL", tmp_path, "--eval-only", "--model-dir", dcpl, **{"TRAINER.DCPL.ENCODER": other})


@pytest.mark.parametrize("other", [{"DATASET.SPLIT_SEED": 5}, {"DATASET.TEST_ON_ALL": True}])
def test_no_training_image_is_tested_wherever_it_is(other, train, coop, data_root, tmp_path):
    copy = {"DATASET.PATH": shutil.copytree(data_root / "custom", tmp_path / "copy"), **other}
    with pytest.raises(SystemExit, match=r"was trained on \d+ of the images to evaluate: .*copy"):
        train("CoOp", tmp_path / "out", "--eval-only", "--model-dir", coop, **copy)


def test_a_model_keeps_its_class_names_when_the_data_moves(train, data_root, tmp_path):
    trained = train("OTAT", tmp_path / "trained", **{"DATASET.CLASS_NAMES": "[green=meadow]"})
    moved = {"DATASET.PATH": shutil.copytree(data_root / "custom", tmp_path / "moved")}
    tested = train("OTAT", tmp_path / "tested", "--eval-only", "--model-dir", trained, **moved)
    assert (tested / "predictions.csv").read_text() == (trained / "predictions.csv").read_text()
    assert results(tested)["support"]


def test_each_epoch_can_be_kept(train, coop, tmp_path):
    folder = train("CoOp", tmp_path / "run", **{"TRAIN.CHECKPOINT_FREQ": 1})
    assert_same_run(coop, folder)
    assert not torch.equal(find_model(folder, 1).values["ctx"], find_model(folder, 3).values["ctx"])


def test_a_nan_loss_is_an_error_and_saves_nothing(train, tmp_path):
    with pytest.raises(SystemExit, match="NaN or infinite"):
        train("CoOp", tmp_path, **{"OPTIM.LR": 1e38, "OPTIM.WARMUP_EPOCH": 0})
    assert not list(tmp_path.glob("model*"))
    assert results(train("CoOp", tmp_path))["total"] == 24  # so the folder is free for another try


def rewritten(coop, folder, change_values=dict, **description):
    with safe_open(coop / "model.safetensors", "pt") as file:
        header = json.loads(file.metadata()["domainclip"]) | description
    save_file(change_values(values(coop)), folder / "model.safetensors", {"domainclip": json.dumps(header)})
    return "--eval-only", "--model-dir", folder


def test_nan_logits_are_an_error(train, coop, tmp_path):
    flags = rewritten(coop, tmp_path, lambda saved: {"ctx": saved["ctx"] * torch.nan})
    with pytest.raises(SystemExit, match=r"NaN logits, first for .*\.png"):
        train("CoOp", tmp_path / "out", *flags)


def test_a_newer_format_is_refused(train, coop, tmp_path):
    with pytest.raises(SystemExit, match="has format 99"):
        train("CoOp", tmp_path / "out", *rewritten(coop, tmp_path, format=99))


def test_float16_trains_with_a_scaled_loss(train, coop, tmp_path, monkeypatch):
    monkeypatch.setattr("domainclip.precision._fastest_dtype", lambda _: torch.float16)
    half = train("CoOp", tmp_path / "half", **{"OPTIM.MAX_EPOCH": 8})
    full = train("CoOp", tmp_path / "full", **{"OPTIM.MAX_EPOCH": 8, "TRAINER.COOP.PREC": "fp32"})
    start = train("CoOp", tmp_path / "start", **{"OPTIM.MAX_EPOCH": 0})
    assert results(half)["precision"] == "float16"
    moves = [(values(run)["ctx"] - values(start)["ctx"]).flatten() for run in (half, full)]
    assert torch.cosine_similarity(*moves, dim=0) > 0.8


def test_pickled_code_is_never_run(train, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "prompt_learner").mkdir()
    torch.save({"state_dict": {}, "scheduler": MakesAFolder()}, tmp_path / "prompt_learner/model.pth.tar-1")
    with pytest.raises(SystemExit, match=r"model\.pth\.tar-1 cannot be read as weights"):
        train("CoOp", tmp_path / "out", "--eval-only", "--model-dir", tmp_path)
    assert not (tmp_path / "made").exists()
    with pytest.raises(SystemExit, match="holds a run of Dassl's"):
        train("CoOp", tmp_path)


@pytest.mark.parametrize(("name", "prefix"), [("CoOp", ""), ("CoCoOp", ""), ("MaPLe", "prompt_learner.")])
def test_a_checkpoint_in_dassls_layout_is_read(name, prefix, train, tmp_path):
    ours = train(name, tmp_path / "ours")
    state = {prefix + key: value for key, value in {**values(ours), "token_prefix": torch.zeros(6, 1, 16)}.items()}
    if prefix:
        state |= {"image_encoder.proj": torch.zeros(1), "logit_scale": torch.zeros(())}
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], lr=0.1)
    scheduler = {"successor": torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 5)}
    (tmp_path / "dassl/learner").mkdir(parents=True)
    torch.save({"state_dict": state, "epoch": 10, "scheduler": scheduler}, tmp_path / "dassl/learner/model.pth.tar-10")
    read = train(name, tmp_path / "read", "--eval-only", "--model-dir", tmp_path / "dassl", "--load-epoch", 10)
    assert (read / "predictions.csv").read_text() == (ours / "predictions.csv").read_text()


def test_a_class_name_is_no_formula_in_the_predictions(train, tmp_path):
    write_images(tmp_path / "custom", colours={"=1+1": (0, 0, 0), "b": (200, 0, 0)})
    folder = train("ZeroshotCLIP", tmp_path / "out", "--root", tmp_path)
    assert (folder / "predictions.csv").read_text().splitlines()[1].startswith("'=1+1/")
