"""Blend against its formula written out in NumPy, what its models store, and learning from unlabelled images."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import Ridge
from tiny import assert_same_run, results, values, write_images

import domainclip
from domainclip.clip import backbone as backbone_module
from domainclip.commands import main
from domainclip.engine.building import build_trainer
from domainclip.engine.spec import RunSpec
from domainclip.errors import DomainClipError
from domainclip.precision import Precision
from domainclip.trainers.blend_head import ridge_regression
from domainclip.trainers.blend_parts import DOMAINS, STATISTICS, View


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def blend_of(recipe, backbone, classes="abc"):
    given = {"TRAINER.NAME": "Blend", "MODEL.BACKBONE.NAME": backbone, "TRAINER.BLEND.PREC": "fp32", "USE_CUDA": False}
    return build_trainer(RunSpec(given, config=recipe).configure(), classes).eval()


@pytest.mark.parametrize(
    ("recipe", "domain", "groups", "ridge", "weights", "standardises"),
    [
        ("Blend/vit_b16", "other", [0, 1, 2, 3, 4], 0.2, (3, 0.15), False),
        ("Blend/siglip2", "overhead", [0, 1, 2, 3, 4], 0.15, (4, 0.2), True),
        ("Blend/siglip2", "other", [0, 5, 6, 7, 8, 9, 10, 11, 12], 0.15, (4, 0.2), True),
    ],
)
@pytest.mark.parametrize("shots", [2, 50])  # fewer and more rows than inputs
def test_the_scores_are_the_formula(recipe, domain, groups, ridge, weights, standardises, shots, backbone):
    blend, random = blend_of(recipe, backbone), np.random.default_rng(0)
    ends, labels = np.cumsum(blend.describer.widths), np.arange(3 * shots) % 3
    train, test = (random.normal(1, random.uniform(0.1, 2, ends[-1]), (rows, ends[-1])) for rows in (6 * shots, 5))
    text = unit(random.normal(size=(3, 32)))

    def inputs_and_prior(described):
        parts, variances = np.split(described - train.mean(0), ends[:-1], axis=1), np.split(train.var(0), ends[:-1])
        scaled = [parts[at] / np.sqrt(variances[at] + variances[at].mean() if standardises else 1) for at in groups]
        cosines = parts[0] @ text.T
        odds = np.exp(blend.clip.logit_scale * cosines)
        prior = weights[0] * (cosines - cosines.mean(1, keepdims=True)) + weights[1] * odds / odds.sum(1, keepdims=True)
        return np.hstack([unit(np.hstack([unit(own) for own in scaled])), np.ones((len(described), 1))]), prior

    (x, prior), (x_test, prior_test) = inputs_and_prior(train), inputs_and_prior(test)
    regression = Ridge(alpha=2 * ridge, fit_intercept=False).fit(x, np.eye(3)[np.tile(labels, 2)] - prior)
    described, queries, text_features = (torch.tensor(own).float() for own in (train, test, text))
    described, queries = (blend.describer.used_in(DOMAINS[domain], own) for own in (described, queries))
    head = blend.fit_head(described.unflatten(0, (2, -1)), torch.tensor(labels), text_features, DOMAINS[domain])
    scores = head(queries).numpy()
    assert scores == pytest.approx(prior_test + regression.predict(x_test), abs=2e-3)


def test_a_description_joins_the_name_of_its_class_alone(backbone):
    blend, domain = blend_of("Blend/siglip2_described", backbone), DOMAINS["other"]
    name, description, other = blend.class_features(["wood", "a dense forest canopy", "dune"], domain)
    blend.descriptions["wood"] = blend.descriptions["forest"]
    expected = torch.stack([torch.nn.functional.normalize(name + description, dim=0), other])
    torch.testing.assert_close(blend.class_features(["Wood", "dune"], domain), expected, atol=0.02, rtol=0)


def test_balanced_classes_count_equally(backbone):
    torch.manual_seed(0)
    blend, domain = blend_of("Blend/siglip2", backbone), DOMAINS["other"]
    blend.options.RIDGE, text = 1e4, torch.zeros(2, 32)  # the fit is then in proportion to each class's weight
    described = torch.randn(1, 10, sum(blend.describer.widths_in(domain)))
    bias = blend.fit_head(described, torch.tensor([0] * 9 + [1]), text, domain).weight[-1]
    assert bias.tolist() == pytest.approx([(5 - 10 * 0.2 / 2) / 1e4] * 2, rel=0.01)


def test_a_weight_counts_like_a_repeated_row():
    torch.manual_seed(0)
    x, targets, repeats = torch.randn(5, 7), torch.randn(5, 2), torch.tensor([1, 3, 1, 2, 4])
    repeated = ridge_regression(*(own.repeat_interleave(repeats, 0) for own in (x, targets)), torch.ones(11), 0.5)
    torch.testing.assert_close(ridge_regression(x, targets, repeats.float(), 0.5), repeated)


def test_the_statistics_of_the_patches():
    patches = torch.tensor([[0.0, 0, 0], [0, 9, 0], [0, 0, 0]]).view(1, 3, 3, 1)
    edge = np.exp(-((14 / 3) ** 2) / (2 * 2.5**2))
    expected = {"mean": 1, "centre": 9 / (1 + 4 * edge + 4 * edge**2), "deviation": 8**0.5}
    assert {name: float(statistic(patches)) for name, statistic in STATISTICS.items()} == pytest.approx(expected)


def test_a_description_is_the_feature_and_the_chosen_blocks(backbone):
    blend, images = blend_of("Blend/siglip2", backbone), torch.randn(2, 3, 32, 32)
    features, outputs = blend.clip.image.with_block_outputs(images)
    means = [torch.layer_norm(outputs[block - 1][:, 1:], [24]).mean(dim=1) for block in (3, 4, 6, 7)]  # of 9
    expected = np.hstack([unit(own.numpy()) for own in (features, *means)])
    assert blend.describer[View()](images)[:, : 32 + 4 * 24].numpy() == pytest.approx(expected, abs=1e-5)


def test_a_prediction_needs_the_text_tower_only_for_other_classes(any_backbone, data_root, tmp_path, monkeypatch):
    fitted = domainclip.fit(data_root / "custom", backbone=any_backbone, shots=2, out=tmp_path / "model")
    expected = fitted.predict(data_root / "custom/sand")
    monkeypatch.setattr(backbone_module, "load_tokenizer", lambda _: pytest.fail("the text tower was loaded"))
    assert domainclip.load(tmp_path / "model").predict(data_root / "custom/sand") == expected
    assert domainclip.load(tmp_path / "model", ["sand", "snow"]).predict(data_root / "custom/sand")[0].label == "sand"
    with pytest.raises(pytest.fail.Exception, match="text tower"):
        domainclip.load(tmp_path / "model", ["sand", "ice"]).predict(data_root / "custom/sand")


def test_fit_defaults_to_siglip_for_blend_alone(data_root, monkeypatch):
    def name_only(name, *_):
        raise DomainClipError(name)

    monkeypatch.setattr(backbone_module, "load_backbone", name_only)
    coop = {"TRAINER.NAME": "CoOp"}
    for given, expected in (({}, "SigLIP2"), ({"trainer": "CoOp"}, "ViT-B/16"), ({"settings": coop}, "ViT-B/16")):
        with pytest.raises(DomainClipError, match=f"^{expected}$"):
            domainclip.fit(data_root / "custom", **given)


def test_fit_takes_integers_only_with_the_default_weights(data_root, monkeypatch):
    def precision_only(asked, *_):
        raise DomainClipError(asked)

    monkeypatch.setattr(Precision, "choose", precision_only)
    tuned = {"settings": {"MODEL.BACKBONE.WEIGHTS": "tuned.pt"}}
    for given, expected in (({}, "int8"), ({"backbone": "ViT-L/14"}, "auto"), (tuned, "auto")):
        with pytest.raises(DomainClipError, match=f"^{expected}$"):
            domainclip.fit(data_root / "custom", **given)


def test_unlabelled_images_mend_what_one_odd_example_gets_wrong(backbone):
    width, labels = 32 + 4 * 24, torch.arange(400) % 4
    blend, text, gains = blend_of("Blend/vit_b16", backbone, "abcd"), torch.zeros(4, 32), []
    for seed in range(5):
        torch.manual_seed(seed)
        described = torch.randn(4, width)[labels] + 2.2 * torch.randn(400, width)
        heads = (
            blend.fit_head(described[None, :4], labels[:4], text, DOMAINS["other"], pool)
            for pool in (None, described[4:200])
        )
        without, with_pool = (head(described[200:]).argmax(1) for head in heads)
        gains.append(float((with_pool == labels[200:]).sum() - (without == labels[200:]).sum()) / 2)
    assert np.mean(gains) > 10


@pytest.fixture
def pool(tmp_path):
    return write_images(tmp_path / "pool", per_class=6, seed=1)


def test_the_command_and_python_learn_the_same_from_a_pool(pool, backbone, data_root, tmp_path, capsys):
    data, chosen = data_root / "custom", {"backbone": backbone, "shots": 1}
    flags = ["--backbone", backbone, "--shots", "1", "--out", str(tmp_path / "command")]
    main(["fit", str(data), *flags, "--unlabelled", *map(str, sorted(pool.iterdir())), "SEED", "0"])
    assert "fitted to 6 images and 36 unlabelled ones" in capsys.readouterr().out
    model = domainclip.fit(data, unlabelled=pool, out=tmp_path / "python", **chosen)
    assert_same_run(tmp_path / "command", tmp_path / "python")
    domainclip.fit(data, out=tmp_path / "without", **chosen)
    assert not values(tmp_path / "without")["weight"].allclose(values(tmp_path / "python")["weight"], atol=1e-2)
    arrays = [np.asarray(Image.open(path)) for path in sorted(pool.rglob("*.png"))]
    in_memory = domainclip.fit(data, unlabelled=arrays, **chosen)
    torch.testing.assert_close(in_memory.trainer.weight, model.trainer.weight, atol=2e-2, rtol=0)

    shutil.rmtree(pool)  # the model needs them no longer
    main(["train", "--eval-only", "--model-dir", str(tmp_path / "python"), "--output-dir", str(tmp_path / "python")])
    assert results(tmp_path / "python")["accuracy"] == model.accuracy


def test_another_pool_is_another_run(pool, backbone, data_root, tmp_path):
    def fit(unlabelled):
        return domainclip.fit(data_root / "custom", unlabelled=unlabelled, backbone=backbone, out=tmp_path / "model")

    fit(pool)
    for other in (None, pool / "sand"):
        with pytest.raises(DomainClipError, match="holds another run: the unlabelled images' fingerprint"):
            fit(other)


def test_labelled_images_stay_out_of_the_pool(pool, backbone, data_root):
    data = data_root / "custom"
    assert "and 36 unlabelled" in domainclip.fit(data, unlabelled=[data, pool, pool], backbone=backbone).summary
    arrays = [np.asarray(Image.open(path)) for path in sorted(data.rglob("*.png"))]
    assert "and 36 unlabelled" in domainclip.fit(data, unlabelled=[*arrays, pool], backbone=backbone).summary
    few = domainclip.fit(data, unlabelled=pool, backbone=backbone, settings={"DATASET.MOST_UNLABELLED": 31})
    assert "and 31 unlabelled" in few.summary
    with pytest.raises(DomainClipError, match="no unlabelled image that is not among the labelled"):
        domainclip.fit(data, unlabelled=data, backbone=backbone)


def test_a_wrong_pool_is_named_before_anything_is_fitted(pool, backbone, data_root, tmp_path):
    (tmp_path / "empty").mkdir()
    (pool / "cut.png").write_bytes((pool / "sand/0.png").read_bytes()[:200])
    for unlabelled, message in (("nowhere", "nowhere"), (tmp_path / "empty", "without images: .*empty"), (pool, "cut")):
        with pytest.raises(DomainClipError, match=message):
            domainclip.fit(data_root / "custom", unlabelled=unlabelled, backbone=backbone, out=tmp_path / "model")
    with pytest.raises(DomainClipError, match="CoOp does not learn from unlabelled images"):
        domainclip.fit(data_root / "custom", unlabelled=pool, trainer="CoOp", backbone=backbone)
    assert not (tmp_path / "model").exists()
