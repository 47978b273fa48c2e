"""What makes `fit`'s default model fast: its early exits, its second view only in doubt, and 8-bit products."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import COLOURS, results, write_clip, write_images

import domainclip
from domainclip.clip.block import Block
from domainclip.data.folds import spread_over_classes
from domainclip.linear import Int8Linear
from domainclip.precision import Precision
from domainclip.trainers.blend_exits import AGREEMENT, LEAST_LEAD, Readings, fitted_limits
from domainclip.trainers.blend_parts import View

THREE = {name: COLOURS[name] for name in ("green", "red_roof", "snow")}
FLOAT32, BLOCKS = {"TRAINER.BLEND.PREC": "fp32"}, 9
needs_integers = pytest.mark.skipif(
    not Precision.choose("int8", use_cuda=False).quantises, reason="the CPU has no AVX2"
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("exits"), 16, THREE)


@pytest.fixture(scope="module")
def saved(data, any_backbone, tmp_path_factory):
    domainclip.fit(data, backbone=any_backbone, out=(out := tmp_path_factory.mktemp("model")), settings=FLOAT32)
    return out


def pictures(means, seed):
    noise = np.random.default_rng(seed).normal(0, 25, (len(means), 40, 48, 3))
    return np.clip(np.array(means)[:, None, None] + noise, 0, 255).astype(np.uint8)


def clear(seed):
    return pictures(list(THREE.values()) * 4, seed)


def mixed(seed):
    """Clear images, and all the colours between two classes."""
    return np.concatenate([clear(seed), pictures(np.linspace(THREE["green"], THREE["red_roof"], 40), seed)])


def probabilities(model, images):
    predictions = model.predict(images, top=len(model.labels))
    return np.array([[dict(own.ranking)[label] for label in model.labels] for own in predictions])


@pytest.fixture
def work(monkeypatch):
    """The number of images in each call of a block."""
    sizes, call = [], Block.__call__
    monkeypatch.setattr(Block, "__call__", lambda own, x, *a, **k: sizes.append(len(x)) or call(own, x, *a, **k))
    return sizes


def test_clear_images_leave_early_with_the_right_label(saved, work):
    model, whole = domainclip.load(saved), domainclip.load(saved, settings={"TRAINER.BLEND.EARLY_EXIT": False})
    model.predict(clear(0)), work.clear()
    images = pictures(list(THREE.values()) * 20, 1)  # many, as a tenth of them are too far away for an exit
    assert [own.label for own in model.predict(images)] == list(THREE) * 20
    assert sum(work) < len(images) * BLOCKS / 2
    whole.predict(clear(2)), work.clear()
    whole.predict(clear(3))
    assert sum(work) == 12 * 2 * BLOCKS


def test_an_image_that_leaves_early_is_familiar(saved, work):
    model = domainclip.load(saved).for_pictures()
    model.saved = replace(model.saved, trust=replace(model.saved.trust, limit=0))  # the whole tower passes no image
    model.predict(clear(0))
    outcomes = set()
    for image in mixed(1)[::3]:
        work.clear()
        outcomes.add((model.predict(image)[0].familiar, sum(work) < BLOCKS))
    assert outcomes == {(True, True), (False, False)}


def test_a_result_depends_on_neither_the_other_images_nor_the_cache(saved, monkeypatch, tmp_path):
    monkeypatch.setenv("DOMAINCLIP_CACHE", str(tmp_path))
    model, images = domainclip.load(saved), mixed(4)
    together, from_parts = probabilities(model, images), probabilities(model, images)
    alone = np.concatenate([probabilities(model.for_pictures(), image) for image in images])
    model.predict(images, transductive=True)  # this completes the cached descriptions
    for other in (from_parts, alone, probabilities(model, images)):
        np.testing.assert_allclose(other, together, atol=1e-4)


def test_a_description_that_stopped_early_is_completed_for_another_model(saved, monkeypatch, tmp_path):
    monkeypatch.setenv("DOMAINCLIP_CACHE", str(tmp_path))
    domainclip.load(saved).predict(images := mixed(5))
    whole = domainclip.load(saved, settings={"TRAINER.BLEND.EARLY_EXIT": False})
    np.testing.assert_allclose(probabilities(whole, images), probabilities(whole.for_pictures(), images), atol=1e-4)


def test_depth_by_depth_gives_the_whole_description(saved):
    describer, images = domainclip.load(saved).trainer.describer, torch.randn(5, 3, 32, 32)
    described = describer.as_far_as_needed(images, suffices=lambda so_far: torch.arange(5) == 2)
    others = [0, 1, 3, 4]
    torch.testing.assert_close(described[others], describer[View()](images)[others])
    assert described[2].isnan().all()


def test_an_image_of_another_kind_does_not_leave_early(saved):
    stripes = np.zeros((40, 48, 3), np.uint8)
    stripes[::2], stripes[:, ::5, 2] = THREE["green"], 255
    model = domainclip.load(saved)
    model.trainer.exit_limits[0] = 0  # any lead would do
    assert model.predict(stripes)[0].familiar is False


def test_the_export_takes_the_same_exits(data, backbone, tmp_path):
    model = domainclip.fit(data, backbone=backbone, settings=FLOAT32 | {"TRAINER.BLEND.DEPTHS": (4, 8)})
    images = np.ascontiguousarray(mixed(6)[:, :32, :32])
    model.export(tmp_path / "model.onnx")
    exported, familiar = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"pixels": images})
    np.testing.assert_allclose(exported, probabilities(model, images), atol=1e-3)
    assert familiar.tolist() == [own.familiar for own in model.predict(images)]
    model.trainer.options.EARLY_EXIT = False
    assert np.abs(exported - probabilities(model, images)).max() > 0.01


def test_one_image_of_each_class_gives_no_exit(backbone, tmp_path):
    model = domainclip.fit(write_images(tmp_path, 1, THREE), backbone=backbone)
    assert model.trainer.exits() is None
    assert [own.label for own in model.predict(clear(7))] == list(THREE) * 4


@pytest.mark.parametrize("depths", [(), (12,), (8, 4, 8)])
def test_any_depths_will_do(depths, data, backbone):
    model = domainclip.fit(data, backbone=backbone, settings={"TRAINER.BLEND.DEPTHS": depths})
    assert [own.label for own in model.predict(clear(9))] == list(THREE) * 4
    assert (model.trainer.exits() is not None) == (len(depths) > 1)


def test_a_tower_that_cannot_stop_early_has_no_exit(data, tmp_path):
    resnet = write_clip(tmp_path, vision_cfg={"image_size": 32, "layers": [1, 1, 1, 1], "width": 8})
    assert domainclip.fit(data, backbone=resnet).trainer.exits() is None


def test_the_logits_have_a_gradient_for_the_image(saved):
    images = torch.randn(2, 3, 32, 32, requires_grad=True)
    domainclip.load(saved).trainer.logits(images)[:, 0].sum().backward()
    assert images.grad.isfinite().all()
    assert images.grad.any()


def test_only_fit_takes_the_shortcuts(train, tmp_path):
    settings = results(train("Blend", tmp_path / "run", "--config-file", "Blend/siglip2"))["settings"]
    assert (settings["TRAINER.BLEND.EARLY_EXIT"], settings["TRAINER.BLEND.PREC"]) == (False, "auto")
    assert settings["TRAINER.BLEND.TRAIN_VIEWS"] == 4


def test_fit_encodes_two_views_of_an_overhead_image(data, any_backbone, work, monkeypatch, tmp_path):
    def blocks_run(name, more):
        monkeypatch.setenv("DOMAINCLIP_CACHE", str(tmp_path / name))
        work.clear()
        domainclip.fit(data, backbone=any_backbone, settings={"TRAINER.BLEND.DOMAIN": "overhead", **more})
        return sum(work)

    saved = blocks_run("four", {"TRAINER.BLEND.TRAIN_VIEWS": 4}) - blocks_run("default", {})
    assert saved == 2 * (3 * 16 + 1) * BLOCKS  # the cache of each view also encodes one image of its own


def least_lead(leads, agrees):
    scores = torch.stack([leads, torch.zeros_like(leads)], dim=1)
    final = torch.stack([agrees, ~agrees], dim=1).float()
    return float(fitted_limits([(Readings(scores[None], leads[None]), final)])[0, 0])


def test_the_least_lead_is_where_the_whole_tower_usually_agrees():
    torch.manual_seed(0)
    leads = torch.rand(20_000)
    agrees = torch.rand(20_000) < (6 * leads).sigmoid()
    log_odds = np.log(AGREEMENT / (1 - AGREEMENT))
    assert least_lead(leads, agrees) == pytest.approx(log_odds / 6, rel=0.05)
    assert least_lead(leads, torch.ones(20_000, dtype=torch.bool)) == pytest.approx(LEAST_LEAD)
    assert least_lead(leads, torch.rand(20_000) < 0.5) > 5
    # Four agreements show odds of only 5 to 1, so these images' own lead is not enough.
    from_four = least_lead(torch.full([4], 0.5), torch.ones(4, dtype=torch.bool))
    assert 0.5 < from_four == pytest.approx(0.5 * log_odds / np.log(5), rel=0.02)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=60), st.integers(1, 70))
def test_a_sample_keeps_every_class(labels, most):
    chosen = spread_over_classes(labels, most)
    assert {labels[place] for place in chosen} == set(labels)
    assert len(chosen) == len(labels) if len(labels) <= most else len(chosen) <= max(most, 2 * len(set(labels)))


@needs_integers
@given(st.integers(0, 100), st.sampled_from([torch.float32, torch.bfloat16]))
def test_the_integer_product_is_that_of_the_rounded_matrices(seed, dtype):
    def rounded(rows, reach=127):
        steps = rows.double().abs().amax(dim=-1, keepdim=True).clamp(min=1e-30) / reach
        return (rows / steps).round() * steps

    torch.manual_seed(seed)
    weight, bias = torch.randn(24, 40) * torch.rand(24, 1), torch.randn(24)
    x = (torch.randn(2, 5, 40) * torch.logspace(-3, 3, 5)[:, None]).to(dtype)
    x[0, 0], x[1, 1], weight[0], weight[1] = 0, 7, 0, 1  # empty rows, and sums that would overflow 16 bits
    reach = Precision.choose("int8", use_cuda=False).largest_weight
    error = Int8Linear(weight, bias, reach)(x) - (rounded(x) @ rounded(weight, reach).T + bias)
    # A value that lies halfway between two integers may be rounded either way.
    assert (error.abs() <= 1e-5 + 0.05 * x.float().abs().amax(dim=-1, keepdim=True)).all()
    assert (error.abs() / (1e-3 + x.float().abs().amax(dim=-1, keepdim=True))).median() < 1e-4


@needs_integers
def test_a_model_of_integers_opens_in_any_precision(data, any_backbone, tmp_path):
    model = domainclip.fit(data, backbone=any_backbone, out=tmp_path / "model", settings={"TRAINER.BLEND.PREC": "int8"})
    assert (model.results["precision"], model.trainer.clip.text.precision.quantises) == ("int8", False)
    exact = domainclip.load(tmp_path / "model", settings=FLOAT32)
    np.testing.assert_allclose(probabilities(model, clear(8)), probabilities(exact, clear(8)), atol=0.02)


def test_without_the_instructions_integers_mean_the_usual_precision(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"sse4_2": True})
    assert Precision.choose("int8", use_cuda=False) == Precision.choose("auto", use_cuda=False)
