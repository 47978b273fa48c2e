import math

import pytest
import torch
from tiny import COLOURS, assert_same_run, results, values

from domainclip.config import build_config, read_config_file
from domainclip.data.dataset import Dataset
from domainclip.data.splits import load_split
from domainclip.engine import Episode
from domainclip.engine.building import build_trainer
from domainclip.engine.run import Run
from domainclip.registry import DATASETS
from domainclip.trainers.otat import OTAT
from domainclip.trainers.otat_parts import (
    Adapter,
    CrossModalAttention,
    Prototypes,
    Support,
    bank_layout,
    eaw_loss,
    transport_distances,
)


@pytest.fixture(scope="module")
def config(backbone, data_root):
    def build(name="OTAT", recipe="OTAT/vit_b16_ep50_all_blocks", **options):
        data = {"DATASET.ROOT": str(data_root), "DATASET.NAME": "Custom", "DATASET.NUM_SHOTS": 2}
        run = {"TRAINER.NAME": name, "MODEL.BACKBONE.NAME": backbone, "USE_CUDA": False, "OPTIM.MAX_EPOCH": 8}
        own = {f"TRAINER.{name.upper()}.{key}": value for key, value in {"PREC": "fp32", **options}.items()}
        return build_config([read_config_file(recipe, "trainers"), ("test", data | run | own)])

    return build


def prepared(cfg):
    learner = Run.for_training(cfg, load_split(cfg)).learner
    learner.prepare()
    return learner


@pytest.fixture(scope="module")
def trained(config):
    learner = prepared(config(SUPPORT_SCALE=5))
    start = {key: value.clone() for key, value in learner.trainer.state_dict().items()}
    for batch in learner.remaining_batches():
        learner.step(batch)
    learner.finish()
    return learner.trainer, start


def test_six_and_six_adapters_make_the_papers_count():
    parts = [Adapter(768, 8, 1, 0), Adapter(512, 8, 1, 0), CrossModalAttention(512, 512, 0.1, 1)]
    assert 6 * sum(parameter.numel() for part in parts for parameter in part.parameters()) == 4_858_464


def test_prototypes_by_hand():
    prototypes, features = Prototypes(3, 2), torch.tensor([[1.0, 0], [0, 1], [0.6, 0.8]], requires_grad=True)
    first = prototypes.update(features, torch.tensor([0, 0, 1]))
    torch.testing.assert_close(first, torch.tensor([[0.25, 0.25], [0.3, 0.4], [0, 0]]))
    torch.testing.assert_close(torch.autograd.grad(first.sum(), features)[0][:, 0], torch.tensor([0.25, 0.25, 0.5]))
    second = prototypes.update(features[:1], torch.tensor([1]))
    torch.testing.assert_close(second, torch.tensor([[0.25, 0.25], [0.52 * 0.3 + 0.48, 0.52 * 0.4], [0, 0]]))
    prototypes.updates.fill_(500)
    torch.testing.assert_close(prototypes.update(features[:1], torch.tensor([0]), [2, 1])[0], torch.tensor([0.02, 0]))


def test_eaw_loss_by_hand():
    logits = torch.tensor([[0.8, 0.2], [0.6, 0.4]]).log().requires_grad_()
    entropy = -(0.8 * math.log(0.8) + 0.2 * math.log(0.2) + 0.6 * math.log(0.6) + 0.4 * math.log(0.4)) / 2
    assert eaw_loss(logits, 0.1).item() == pytest.approx(-(0.2 * 0.8 + 0.4 * 0.4) / 2 - 0.1 * entropy)
    (gradient,) = torch.autograd.grad(eaw_loss(logits, 0), logits)
    assert gradient[0, 0] == pytest.approx(-0.2 * 0.8 * 0.2 / 2)  # none flows through the difficulty


def test_every_loss_term_by_hand(config):
    otat = build_trainer(config(XI=2.0), ["a", "b"])
    otat.clip.logit_scale = 2.0
    x, y = torch.eye(32)[:2]
    # The class token is x. Against patches x and y, class a's tokens are all x, and b's are all -y.
    image, text = torch.stack([x, x, y])[None], torch.stack([x, -y])[:, None].expand(-1, 8, -1)
    terms = otat.loss_terms(image, text, otat.sentences, torch.tensor([0]), slice(None))
    cos = ota = math.log(1 + math.exp(-2))  # cosines 1 and 0; distances 0.5 and 1.5
    p = 1 / (1 + math.exp(-2))  # of a's prototype; b has none yet, which gives halves
    entropy = (-p * math.log(p) - (1 - p) * math.log(1 - p) + math.log(2)) / 2
    eaw = -((1 - p) * p + 0.25) / 2 - 0.1 * entropy
    expected = {"cos": cos, "ota": ota, "eaw": eaw, "loss": cos + 2 * ota + 0.08 * eaw}
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("cost", "expected"), [("cosine", 0.5), ("euclidean", math.sqrt(2) / 2), ("constant", 1)])
def test_costs_by_hand(cost, expected):
    patches, text = torch.eye(2)[None], torch.tensor([[[1.0, 0], [0, -1]]])  # the second token is padding
    assert transport_distances(patches, text, torch.tensor([1]), cost, 10).item() == pytest.approx(expected, abs=1e-5)


def test_cross_modal_attention_is_equations_7_to_9():
    torch.manual_seed(0)
    layer, labels = CrossModalAttention(6, 8, gamma=0.1, scale=3), torch.tensor([1, 0, 1, 1])
    torch.nn.init.normal_(layer.value.weight)
    torch.nn.init.normal_(layer.value.bias)
    images, stream = torch.randn(4, 5, 8), torch.randn(2, 3, 6)
    places, shares = bank_layout(labels, 2)
    bank = torch.zeros(2, 3, 5, 8).index_put((labels, places), images)
    for label, got in enumerate(layer(Support(bank, shares), stream)):
        own = 3 * images[labels == label]
        weights = torch.softmax(layer.query(stream[label]) @ layer.key(own).mT / math.sqrt(8), dim=-1)
        torch.testing.assert_close(got, 0.1 * (weights @ layer.value(own)).mean(dim=0))


def test_training_starts_at_zero_shot_clip(config):
    learner, images = prepared(config(PREDICTION="cosine")), torch.randn(3, 3, 32, 32)
    learner.finish()
    zero_shot = build_trainer(config("ZeroshotCLIP"), learner.split.classes)
    torch.testing.assert_close(learner.trainer.logits(images), zero_shot.logits(images), atol=1e-4, rtol=0)


@torch.no_grad()
def test_a_prediction_does_not_depend_on_its_batch(trained):
    otat, images = trained[0], torch.randn(5, 3, 32, 32)
    alone = torch.cat([otat.logits(image[None]) for image in images])
    torch.testing.assert_close(otat.logits(images), alone, atol=1e-4, rtol=0)


@torch.no_grad()
def test_cross_modal_attention_is_alive(trained):
    otat, start = trained
    for key in ("cross_modal.6.query.weight", "cross_modal.6.key.weight", "cross_modal.8.key.weight"):
        assert (otat.state_dict()[key] - start[key]).abs().max() > 1e-3  # weight decay alone gives 1e-6
    image = otat.embed(torch.randn(3, 3, 32, 32))
    right, wrong = (
        otat.predict(image, otat.text_tokens(otat.sentences, Support(bank, otat.shares)), otat.sentences)
        for bank in (otat.bank, otat.bank.roll(1, dims=0))
    )
    assert (right - wrong).abs().max() > 1e-2


def test_the_bank_takes_a_view_only_after_its_step(config):
    learner, seen = prepared(config()), []
    otat, before = learner.trainer, learner.trainer.bank.clone()
    otat.cross_modal["6"].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].patches.clone()))
    batch = next(learner.remaining_batches())
    view = otat.embed(batch.images)[:, 1:].detach()
    learner.step(batch)
    assert torch.equal(seen[0], before)
    torch.testing.assert_close(otat.bank[batch.labels, otat.places[batch.indices]], view)


@torch.no_grad()
def test_other_classes_go_without_support(trained):
    otat = trained[0]
    supported = otat.test_text()
    otat.use_classes(otat.classes[::-1])
    assert torch.equal(otat.test_text(), otat.text_tokens(otat.sentences, None))
    otat.use_classes(otat.classes[::-1])
    assert torch.equal(otat.test_text(), supported)
    assert not torch.allclose(supported, otat.text_tokens(otat.sentences, None), atol=1e-3)


def test_ablations_change_the_parts_and_the_terms(config):
    def parts_and_terms(**options):
        learner = prepared(config(**options))
        parts = {name: list(part) for name, part in learner.trainer.named_children() if name != "prototypes"}
        return parts, set(learner.step(next(learner.remaining_batches())))

    parts, terms = parts_and_terms(IMAGE_ADAPTERS=1, TEXT_ADAPTERS=2, ATTENTION_FROM=9, EAW_LOSS=False)
    assert [parts[name] for name in ("image_mlp", "text_attention", "text_mlp")] == [["8"], ["7", "8"], []]
    assert (parts["cross_modal"], terms) == (["8"], {"loss", "cos", "ota", "mnn"})
    parts, terms = parts_and_terms(OT_LOSS=False, OTA_STRUCTURE=False, EAW_LOSS=False, SHARED_ADAPTERS=True)
    assert (len(parts["text_mlp"]), parts["cross_modal"], terms) == (9, [], {"loss", "cos", "mnn"})
    assert "image_mlp" not in parts


def test_a_constant_cost_is_no_ot_loss(train, tmp_path):
    constant = train("OTAT", tmp_path / "constant", **{"TRAINER.OTAT.COST": "constant"})
    torch.testing.assert_close(
        values(constant), values(train("OTAT", tmp_path / "off", **{"TRAINER.OTAT.OT_LOSS": False}))
    )


@pytest.fixture
def episodes(train, data_root, monkeypatch):
    class Colours(Dataset):
        classes = {name: name for name in COLOURS}
        episode_val, episode_test = ("green", "red_roof"), ("sand", "snow")

    monkeypatch.setitem(DATASETS._classes, "colours", Colours)
    data = {"DATASET.NAME": "Colours", "DATASET.PATH": data_root / "custom"}
    sizes = {
        "EPISODES.WAYS": 2,
        "EPISODES.QUERIES": 3,
        "EPISODES.TEST": 10,
        "EPISODES.VAL": 10,
        "EPISODES.PER_EPOCH": 2,
    }
    return lambda name, folder, *flags, **more: train(
        name, folder, "--config-file", "OTAT/vit_b16_5way", *flags, **(data | sizes | more)
    )


@pytest.mark.parametrize("name", ["OTAT", "Blend"])
def test_episodes_report_an_interval(name, episodes, tmp_path):
    folder = episodes(name, tmp_path / "a")
    result = results(folder)
    rows = [line.split(",") for line in (folder / "predictions.csv").read_text().splitlines()[1:]]
    accuracies = 100 * torch.tensor([float(label == predicted) for _, label, predicted, *_ in rows]).view(10, 6).mean(1)
    assert result["accuracy"] == pytest.approx(accuracies.mean().item())
    assert result["interval_95"] == pytest.approx(1.96 * accuracies.std().item() / math.sqrt(10), abs=1e-4)
    assert (list(result["per_class_accuracy"]), result["shots"]["most"]) == (["sand", "snow"], 2)
    assert (folder / "log.txt").read_text().count("validation accuracy") == (3 if name == "OTAT" else 0)
    assert_same_run(folder, episodes(name, tmp_path / "b"))


def test_no_method_reports_shots_that_it_ignored(episodes, tmp_path):
    with pytest.raises(SystemExit, match="CoOp has no way to use an episode's support images"):
        episodes("CoOp", tmp_path)
    with pytest.raises(SystemExit, match="needs a PROTOTYPE_WEIGHT above 0"):
        episodes("OTAT", tmp_path, **{"TRAINER.OTAT.OTA_STRUCTURE": False, "TRAINER.OTAT.PROTOTYPE_WEIGHT": 0})
    assert results(episodes("ZeroshotCLIP", tmp_path))["shots"] is None


@torch.no_grad()
def test_the_prototypes_add_their_cosine_for_each_shot(config):
    images, logits = torch.randn(7, 3, 32, 32), []
    for weight in (0, 0.5):
        otat = build_trainer(config(PROTOTYPE_WEIGHT=weight), "ab").eval()
        tokens = otat.embed(images)
        logits.append(otat.episode_logits(Episode([0, 1], tokens[:6].unflatten(0, (2, 3)), tokens[6:])))
    cosines = [torch.cosine_similarity(tokens[6, 0], tokens[at : at + 3, 0].sum(dim=0), dim=0) for at in (0, 3)]
    torch.testing.assert_close(logits[1] - logits[0], 1.5 * otat.clip.logit_scale * torch.stack(cosines)[None])


@torch.no_grad()
def test_blend_on_an_episode_is_blend_fitted_to_its_support(config):
    learner = prepared(config("Blend"))
    learner.finish()
    blend, queries = learner.trainer, next(learner.batches.in_order(learner.split.test)).images
    support = blend.embed(next(learner.batches.in_order(learner.split.train)).images).unflatten(0, (6, 2))
    ours = blend.episode_logits(Episode(list(range(6)), support, blend.embed(queries)))
    torch.testing.assert_close(ours, blend.logits(queries), atol=1e-3, rtol=0)


def test_no_query_reaches_an_episodes_text(episodes, tmp_path, monkeypatch):
    text_of, checked = OTAT.episode_text, []

    def checking(otat, episode):
        supports = episode.support.flatten(0, 1).flatten(1)
        assert not (episode.queries.flatten(1)[:, None] == supports).all(dim=-1).any()
        checked.append(episode.support.shape[:2])
        return text_of(otat, episode._replace(queries=None))

    monkeypatch.setattr(OTAT, "episode_text", checking)
    episodes("OTAT", tmp_path)
    assert checked == [(2, 2)] * (3 * 2 + 4 * 10)


def test_episodes_that_cannot_be_drawn_fail_before_training(episodes, tmp_path):
    with pytest.raises(SystemExit, match="takes 17 images of a class, more than there are of: sand, snow"):
        episodes("OTAT", tmp_path, **{"EPISODES.QUERIES": 15})
    assert not list(tmp_path.iterdir())


def test_support_prototypes_join_the_prediction_for_the_trained_classes_only(config):
    learner = prepared(config(recipe=OTAT.recipe))
    assert list(learner.trainer.image_mlp) == list(learner.trainer.text_attention) == list("345678")
    learner.finish()
    otat, support = learner.trainer, next(learner.batches.in_order(learner.split.train))
    images = next(learner.batches.in_order(learner.split.test)).images
    with torch.no_grad():
        prototypes = otat.image_features(support.images).unflatten(0, (6, 2)).mean(dim=1)
        expected = 0.25 * 2 * otat.clip.logits(otat.image_features(images), prototypes)
        for added in (expected, 0):
            without = otat.predict(otat.embed(images), otat.test_text(), otat.sentences)
            torch.testing.assert_close(otat.logits(images), without + added, atol=1e-3, rtol=0)
            otat.use_classes(["river", "sand"])
