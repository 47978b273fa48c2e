"""Every registered trainer through the command, and what is particular to DCPL."""

import csv
from functools import partial

import pytest
import torch
from sklearn.metrics import f1_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny import COLOURS, assert_same_run, results, values

from domainclip.clip.text import TextTower
from domainclip.commands import main
from domainclip.config import build_config
from domainclip.engine.building import build_trainer
from domainclip.registry import TRAINERS

NAMES = [trainer.__name__ for trainer in TRAINERS]
CLOSED_SET = {"LinearProbe", "LPPlusPlus", "TipAdapter", "TipAdapterF"}
WITHOUT_STEPS = {"Blend", "LinearProbe", "LPPlusPlus", "TipAdapter", "ZeroshotCLIP"}
BASE, NEW = ({"DATASET.SUBSAMPLE_CLASSES": classes} for classes in ("base", "new"))


@pytest.mark.parametrize("name", NAMES)
def test_train_save_load_test(name, any_backbone, train, tmp_path):
    train = partial(train, **{"MODEL.BACKBONE.NAME": any_backbone})
    trained = train(name, tmp_path / "trained", **BASE)
    assert_same_run(trained, train(name, tmp_path / "again", **BASE))
    assert all(value.dtype == torch.float32 for value in values(trained).values())
    assert not any(key.startswith(("clip", "encoder")) for key in values(trained))

    def evaluate(classes):  # the saved model knows every other setting
        flags = ["--eval-only", "--model-dir", str(trained), "--output-dir", str(tmp_path / classes)]
        main(["train", *flags, "DATASET.SUBSAMPLE_CLASSES", classes])

    evaluate("base")
    assert (tmp_path / "base/predictions.csv").read_text() == (trained / "predictions.csv").read_text()
    if name in CLOSED_SET:
        with pytest.raises(SystemExit, match=f"This {name} model .* cannot score other classes"):
            evaluate("new")
        assert not (tmp_path / "new/results.json").exists()
    else:
        evaluate("new")
        assert list(results(tmp_path / "new")["per_class_accuracy"]) == list(COLOURS)[3:]


@pytest.mark.parametrize("name", sorted(set(NAMES) - WITHOUT_STEPS))
def test_training_lowers_the_loss(name, train, tmp_path):
    longer = {"OPTIM.MAX_EPOCH": 24, "OPTIM.NAME": "adam", "OPTIM.LR": 0.01, "DATALOADER.TRAIN_X.BATCH_SIZE": 12}
    if name == "CLIP_Adapter":
        longer["TRAINER.CLIP_ADAPTER.RATIO"] = 0.9  # at 0.2 it hardly moves the features of a random CLIP
    curves = EventAccumulator(str(train(name, tmp_path, **longer) / "tensorboard")).Reload()
    losses = [event.value for event in curves.Scalars("train/loss")]
    assert len(losses) == 24
    assert losses[-1] < 0.9 * losses[0]


def test_the_run_folder_says_what_ran(train, encoder, backbone, tmp_path):
    folder = train("DCPL", tmp_path, **{"DATASET.NUM_SHOTS": 32, "OPTIM.MAX_EPOCH": 1, "TEST.PER_CLASS_RESULT": True})
    result, log = results(folder), (folder / "log.txt").read_text()
    rows = list(csv.DictReader((folder / "predictions.csv").read_text().splitlines()))
    labels, predictions = ([row[column] for row in rows] for column in ("label", "prediction"))
    assert result["accuracy"] == pytest.approx(100 * sum(map(str.__eq__, labels, predictions, strict=True)) / len(rows))
    assert result["macro_f1"] == pytest.approx(100 * f1_score(labels, predictions, average="macro"))
    assert result["shots"] == {"asked": 32, "least": 6, "most": 6, "images": 36}
    assert (result["seed"], result["backbone"], result["encoder"]) == (1, backbone, encoder)
    assert result["versions"]["torch"] == torch.__version__.partition("+")[0]
    assert result["times"]["train"] > 0
    assert "6 (32 asked for)" in log
    assert f"Finish training\nEvaluate on the *test* set\n=> result\n* total: {len(rows)}\n" in log
    assert f"* accuracy: {result['accuracy']:.1f}%" in log
    assert "* class: 3 (red roof)" in log


@pytest.mark.parametrize("name", ["ZeroshotCLIP", "CoOp", "MaPLe", "OTAT"])
def test_text_features_are_computed_once_per_evaluation(name, train, tmp_path, monkeypatch):
    trained, calls, encode = train(name, tmp_path / "trained", **BASE), [], TextTower._encode
    monkeypatch.setattr(TextTower, "_encode", lambda *args, **named: calls.append(1) or encode(*args, **named))
    train(name, tmp_path / "new", "--eval-only", "--model-dir", trained, **NEW, **{"DATALOADER.TEST.BATCH_SIZE": 2})
    assert len(calls) == 1


def test_class_specific_context_cannot_move_to_other_classes(train, tmp_path):
    trained = train("CoOp", tmp_path / "trained", **BASE, **{"TRAINER.COOP.CSC": True})
    assert values(trained)["ctx"].shape == (3, 16, 16)
    with pytest.raises(SystemExit, match="cannot score other classes"):
        train("CoOp", tmp_path / "new", "--eval-only", "--model-dir", trained, **NEW)


def test_dcpl_without_its_parts_is_maple(train, tmp_path):
    off = {"VISUAL_CONTROL": False, "LANGUAGE_CONTROL": False, "PERTURBATION": "none", "ENCODER": "vit"}
    dcpl = train("DCPL", tmp_path / "dcpl", **{f"TRAINER.DCPL.{key}": value for key, value in off.items()})
    assert_same_run(dcpl, train("MaPLe", tmp_path / "maple"))
    assert results(dcpl)["encoder"] is None


@pytest.mark.parametrize(("off", "kept"), [("VISUAL_CONTROL", "meta_net"), ("LANGUAGE_CONTROL", "visual_net")])
def test_dcpl_with_one_control_net(off, kept, train, tmp_path):
    trained = values(train("DCPL", tmp_path, **{f"TRAINER.DCPL.{off}": False}))
    assert {key.partition(".")[0] for key in trained if "_net" in key} == {kept}
    assert trained[f"{kept}.linear1.weight"].shape == (48 // 16, 48)


@pytest.mark.parametrize("kind", ["noise", "dropout", "mutation"])
def test_dcpl_perturbs_in_training_only(kind, backbone, encoder):
    own = {"TRAINER.DCPL.ENCODER": encoder, "TRAINER.DCPL.PERTURBATION": kind, "USE_CUDA": False}
    dcpl = build_trainer(build_config([("", {"TRAINER.NAME": "DCPL", "MODEL.BACKBONE.NAME": backbone, **own})]), "ab")
    images, features = torch.randn(2, 3, 32, 32), 3 + torch.randn(400, 32)
    assert not torch.equal(dcpl.train().logits(images), dcpl.logits(images))
    assert torch.equal(dcpl.eval().logits(images), dcpl.logits(images))
    change = dcpl.perturb(features + 10, features) - (features + 10)
    if kind == "noise":  # scaled by the mean from before the bias
        assert change.std() == pytest.approx(3, rel=0.05)
    else:
        assert (change < -4).float().mean() == pytest.approx(0.3, abs=0.02)


def test_gentle_control_nets_start_at_maple_and_then_learn(train, tmp_path):
    def untrained(name, folder, **more):
        return (train(name, tmp_path / folder, **{"OPTIM.MAX_EPOCH": 0}, **more) / "predictions.csv").read_text()

    maple = untrained("MaPLe", "maple", **{"TRAINER.MAPLE.PREC": "fp32"})
    exact = {"TRAINER.DCPL.PREC": "fp32"}
    gentle, published = (
        untrained("DCPL", kind, **exact, **{"TRAINER.DCPL.CONTROL_NETS": kind}) for kind in ("auto", "published")
    )
    assert probabilities(gentle) == pytest.approx(probabilities(maple), abs=1e-5)
    assert probabilities(published) != pytest.approx(probabilities(maple), abs=1e-3)
    trained = train("DCPL", tmp_path / "trained")
    assert results(trained)["control_nets"] == "gentle"
    assert all(values(trained)[f"{net}.linear2.weight"].any() for net in ("meta_net", "visual_net"))


def probabilities(predictions):
    return [float(row["probability"]) for row in csv.DictReader(predictions.splitlines())]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", ["DCPL", "MaPLe", "CoCoOp", "OTAT"])
def test_a_cuda_graph_changes_nothing(name, train, tmp_path):
    settings = {f"TRAINER.{name.upper()}.PREC": "fp32", "OPTIM.MAX_EPOCH": 5, "DATALOADER.TRAIN_X.BATCH_SIZE": 5}
    eager, graphed = (train(name, tmp_path / str(on), **settings, **{"TRAIN.CUDA_GRAPH": on}) for on in (False, True))
    torch.testing.assert_close(values(graphed), values(eager), atol=1e-3, rtol=1e-3)


def test_by_default_dcpl_takes_its_domain_feature_from_the_backbone(any_backbone, train, tmp_path):
    own = {"MODEL.BACKBONE.NAME": any_backbone, "TRAINER.DCPL.ENCODER": "auto", "TRAINER.DCPL.ENCODER_SIZE": 0}
    trained = train("DCPL", tmp_path / "run", **own)
    assert results(trained)["frozen"]["encoder"] == results(trained)["frozen"]["backbone"]
    assert values(trained)["visual_net.linear1.weight"].shape == (1, 24)
    tested = train("DCPL", tmp_path / "tested", "--eval-only", "--model-dir", trained, **own)
    assert (tested / "predictions.csv").read_text() == (trained / "predictions.csv").read_text()
    with pytest.raises(SystemExit, match="clip is the backbone, so it takes no ENCODER_WEIGHTS or ENCODER_SIZE"):
        train("DCPL", tmp_path / "sized", **own | {"TRAINER.DCPL.ENCODER_SIZE": 32})
