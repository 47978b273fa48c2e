"""The baselines against their formulas, written out the slow way."""

import shutil
from itertools import product

import pytest
import torch
from sklearn.linear_model import LogisticRegression
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny import COLOURS, results, values, write_images
from torch.nn import functional as F

from domainclip.commands import train as command
from domainclip.engine import Batch
from domainclip.engine.launch import prepare


@pytest.fixture
def learner(arguments, tmp_path):
    def build(name, **settings):
        words = arguments(name, tmp_path, **{f"TRAINER.{name.upper()}.PREC": "fp32", "USE_CUDA": False}, **settings)
        return prepare(command.spec_of(command.parse(words))).learner

    return build


def features(learner, part):
    return learner._data.features(learner.trainer.clip.image, part)


@pytest.mark.parametrize("classes", [2, 6])
def test_the_linear_probe_is_a_logistic_regression(classes, learner, tmp_path, monkeypatch):
    fits, fit = [], LogisticRegression.fit
    monkeypatch.setattr(LogisticRegression, "fit", lambda self, *data: fits.append(self) or fit(self, *data))
    images = write_images(tmp_path / "images", colours=dict(list(COLOURS.items())[:classes]))
    probe = learner("LinearProbe", **{"DATASET.PATH": images})
    probe.finish()
    assert [model.alpha for model in fits[:7]] == [1e-6, 1e-4, 1e-2, 1, 1e2, 1e4, 1e6]
    batch = next(probe._data.val())
    ours, val = probe.trainer.logits(batch.images).softmax(dim=-1).numpy(), probe.trainer.clip.image(batch.images)
    assert any(ours == pytest.approx(model.predict_proba(val.numpy()), abs=1e-4) for model in fits[7:])
    assert probe.evaluate("val").accuracy == 100


def test_tip_adapter_takes_the_first_best_pair(learner):
    run = learner("TipAdapter", **{"TRAINER.TIPADAPTER.VIEWS": 3})
    run.prepare()
    run.finish()
    tip, data = run.trainer, run._data
    keys = F.normalize(sum(features(run, data.view(number))[0] for number in range(3)), dim=-1)
    val, labels = features(run, data.val())
    val = F.normalize(val, dim=-1)

    def logits(beta, alpha):
        votes = torch.exp(-beta * (1 - val @ keys.T)) @ F.one_hot(data.labels).float()
        return tip.clip.logit_scale * val @ tip.text.T + alpha * votes

    pairs = product((0.1 + i * 11.9 / 200 for i in range(200)), (0.1 + j * 9.9 / 20 for j in range(20)))
    beta, alpha = max(pairs, key=lambda pair: int((logits(*pair).argmax(dim=1) == labels).sum()))
    assert tip.chosen.tolist() == pytest.approx([alpha, beta], abs=1e-5)
    assert (alpha, beta) != (0.1, 0.1)
    torch.testing.assert_close(tip.logits(next(data.val()).images), logits(beta, alpha), atol=1e-4, rtol=1e-4)


def test_lp_plus_plus_is_the_authors_descent(learner):
    run = learner("LPPlusPlus", **{"TRAINER.LPPLUSPLUS.STEPS": 35})
    text, bias = run.trainer.text, run.trainer.bias.clone().requires_grad_()
    (train, labels), (val, val_labels) = (features(run, part) for part in (run._data.view(0), run._data.val()))
    train, val = F.normalize(train, dim=-1), F.normalize(val, dim=-1)
    weight = torch.stack([train[labels == label].sum(dim=0) for label in range(6)]).requires_grad_()
    blend = torch.full((6,), 250 * float((train * text[labels]).sum(dim=1).mean()), requires_grad=True)
    optimizer = torch.optim.SGD([weight, bias], 4 * 12 / float(torch.linalg.matrix_norm(train, 2)) ** 2, momentum=0.9)
    steps = []
    for step in range(1, 36):
        optimizer.zero_grad()
        F.cross_entropy(train @ weight.T + bias + blend * (train @ text.T), labels).backward()
        optimizer.step()
        if step % 10 == 0:
            blend.data -= 12 / (4 * (train @ text.T).square().sum(dim=0).max()) * blend.grad
        logits = (val @ weight.T + bias + blend * (val @ text.T)).detach()
        steps.append((int((logits.argmax(dim=1) == val_labels).sum()), step, logits))
    run.finish()
    assert max(steps)[1] > 20
    torch.testing.assert_close(run.trainer.scores(val), max(steps)[2], atol=1e-3, rtol=1e-3)


def test_clip_adapter_mixes_before_it_normalises(learner):
    adapter, images = learner("CLIP_Adapter").trainer, torch.randn(2, 3, 32, 32)
    x, (down, up) = adapter.clip.image(images), adapter.parameters()
    mixed = F.normalize(0.2 * ((x @ down.T).relu() @ up.T).relu() + 0.8 * x, dim=-1)
    torch.testing.assert_close(adapter.logits(images), adapter.clip.logit_scale * mixed @ adapter.text.T)


def test_lora_is_a_low_rank_change_of_the_weights(learner):
    lora, merged, images = learner("CLIP_LoRA").trainer, learner("FullFineTuning").trainer, torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(lora.eval().logits(images), merged.logits(images), atol=1e-4, rtol=1e-4)
    for updates, tower in ((lora.image_updates, merged.model.visual), (lora.text_updates, merged.model)):
        for update, block in zip(updates, tower.transformer.resblocks, strict=True):
            update.up.data.normal_()
            block.attn.in_proj_weight.data += (update.up @ update.down).flatten(0, 1) / 2**0.5
    torch.testing.assert_close(lora.logits(images), merged.logits(images), atol=1e-3, rtol=1e-3)


def test_lora_counts_steps_by_the_shots(train, tmp_path):
    folder = train("CLIP_LoRA", tmp_path, **{"OPTIM.STEPS_PER_SHOT": 4})  # 3 steps make an epoch
    rates = [event.value for event in EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("train/lr")]
    cosine = 1e-6 + (2e-4 - 1e-6) * (1 + torch.cos(torch.pi * torch.arange(8) / 8)) / 2
    assert rates == pytest.approx(cosine.tolist(), rel=1e-4)
    assert results(folder)["training"]["epoch"] == 3


def test_applenet_by_hand(learner):
    net, images = learner("APPLeNet").trainer, torch.randn(4, 3, 32, 32)
    feature, blocks = net.clip.image.with_block_outputs(images)
    u = (sum(net.levels[at](block.mean(dim=1)) for at, block in enumerate(blocks)) + F.normalize(feature)) / 10
    h1 = net.rounds[0](torch.cat([net.gate(u) * u, u], dim=1))
    context = net.ctx + net.meta_net(net.rounds[1](torch.cat([net.gate(h1) * u, u], dim=1)))[:, None]
    terms = net.loss(Batch(images, torch.arange(4), torch.arange(4)))
    mean = sum(torch.det(own @ own.T - torch.eye(4)) for own in context) / 4
    expected = F.cross_entropy(net.logits_with(feature, context), torch.arange(4)) + 0.05 * mean.abs().log10()
    torch.testing.assert_close(terms["loss"], expected)


def test_full_fine_tuning_moves_all_but_the_temperature(learner):
    run = learner("FullFineTuning", **{"OPTIM.WARMUP_EPOCH": 0})
    before = {name: value.clone() for name, value in run.trainer.state_dict().items()}
    run.step(next(run.remaining_batches()))
    assert [name for name, value in run.trainer.state_dict().items() if value.equal(before[name])] == [
        "model.logit_scale"
    ]
    decays = {(p.ndim > 1, group["weight_decay"]) for group in run.optimizer.param_groups for p in group["params"]}
    assert decays == {(True, 0.1), (False, 0)}


@pytest.mark.parametrize("name", ["LinearProbe", "TipAdapter", "TipAdapterF", "LPPlusPlus", "APPLeNet"])
def test_no_choice_depends_on_the_test_images(name, train, data_root, tmp_path):
    for number, (label, other) in product(range(6), zip(COLOURS, reversed(COLOURS), strict=True)):
        part = ("train", "val", "test")[number % 3]
        for copy, shown in (("right", label), ("wrong", other if part == "test" else label)):
            (folder := tmp_path / copy / part / label).mkdir(parents=True, exist_ok=True)
            shutil.copy(data_root / f"custom/{shown}/{number}.png", folder)
    right, wrong = (
        train(name, tmp_path / f"{copy} run", **{"DATASET.PATH": tmp_path / copy}) for copy in ("right", "wrong")
    )
    torch.testing.assert_close(values(right), values(wrong), atol=0, rtol=0)


@pytest.mark.parametrize(("name", "expected"), [("LinearProbe", 4), ("LPPlusPlus", 5), ("TipAdapter", 6)])
def test_each_method_has_its_authors_validation_budget(name, expected, learner):
    split = learner(name, **{"DATASET.NUM_SHOTS": 5, "DATASET.SPLIT": "0.4,0.5,0.1"}).split
    assert len(split.val) == 6 * expected


def test_two_stage_tunes_the_norms_and_then_only_a_classifier(learner):
    run = learner("TwoStage", **{"OPTIM.STEPS_PER_SHOT": 5})
    trainer, states = run.trainer, []
    for batch in run.remaining_batches():
        states.append({key: value.clone() for key, value in trainer.state_dict().items()})
        run.step(batch)
    first, switch, last = states[0], states[6], trainer.state_dict()
    norms = [key for key in last if key != "classifier"]
    assert len(norms) == 2 * (2 * 2 * 9 + 3)  # a gain and a bias, in each block of both towers and around them
    assert all(not first[key].equal(switch[key]) and switch[key].equal(last[key]) for key in norms)
    assert not switch["classifier"].any()
    assert [run.rate_at(step) for step in (0, 3, 6, 8)] == pytest.approx([2e-4, 1.005e-4] * 2)
    with torch.no_grad():
        text = F.normalize(trainer.eval().text_features(), dim=-1)
        assert 0 < (last["classifier"] - text).abs().max() < 4 * 2e-4
        trainer.use_classes(["ice", trainer.classes[1]])
        assert trainer.class_features().equal(torch.stack([trainer.text_features()[0], last["classifier"][1]]))
