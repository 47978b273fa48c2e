"""The fast towers against the plain formulation, and the plain one against open_clip itself."""

from fractions import Fraction

import open_clip
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from tiny import CLIP_CONFIG, write_clip
from torch import nn

from domainclip.clip import Branches, Clip, Slots
from domainclip.clip.sentences import ROW_LENGTH
from domainclip.config import build_config
from domainclip.engine import Batch
from domainclip.engine.building import build_trainer
from domainclip.errors import DomainClipError
from domainclip.precision import Precision
from domainclip.registry import TRAINERS

FLOAT32 = Precision.choose("fp32", use_cuda=False)
WORDS = st.sampled_from(
    ["dense", "residential", "area", "chaparral", "a", "photo", "été", "遥感", "!", "<end_of_text>"]
)
CLASS_NAMES = st.lists(st.lists(WORDS, min_size=1, max_size=3).map(" ".join), min_size=1, max_size=40)


@pytest.fixture(scope="module")
def both(any_backbone):
    return Clip.load(any_backbone, FLOAT32), Clip.load(any_backbone, FLOAT32, plain=True)


@pytest.fixture(scope="module")
def causal(backbone):
    return Clip.load(backbone, FLOAT32)


def assert_same(outputs, inputs):
    """Two back ends' outputs, and their gradients for the same inputs."""
    fast, plain = outputs
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=1e-4)
    direction = torch.randn_like(plain)
    if inputs:
        gradients = (torch.autograd.grad(output, inputs, direction, materialize_grads=True) for output in outputs)
        for got, expected in zip(*gradients, strict=True):
            assert (got - expected).norm() <= 1e-3 * expected.norm() + 1e-5


def random_branches(width, depth, per_class=None):
    layers = nn.ModuleList(nn.Linear(width, size * width) for _ in range(depth) for size in (1, 1, 3))
    for parameter in layers.parameters():
        parameter.data *= 0.2
    branches = [Branches(layers[at], layers[at + 1], per_class, layers[at + 2]) for at in range(0, len(layers), 3)]
    return branches, list(layers.parameters())


def test_without_additions_the_towers_are_open_clip(both, any_backbone):
    model, tokenizer = open_clip.create_model(any_backbone).eval(), open_clip.get_tokenizer(any_backbone)
    images, names = torch.randn(60, 3, 32, 32), ["river", "Dense residential area", "x {} (y)"]
    image, text = model.encode_image(images), model.encode_text(tokenizer([f"a photo of a {name}." for name in names]))
    for clip in both:
        sentences = clip.text.fill("a photo of a {}.", names)
        last = clip.text.tokens(sentences)[torch.arange(3), sentences.lengths - 1]
        ours = clip.image(images), clip.image.tokens(images)[:, 0], clip.text(sentences), last
        torch.testing.assert_close(ours, (image, image, text, text), atol=1e-4, rtol=1e-4)
        assert clip.logit_scale == pytest.approx(model.logit_scale.exp().item())


def test_a_prompt_starts_as_the_words_that_it_stands_for(both):
    text = both[0].text
    context, rest = text.context(2, "a photo of a")
    prompted = text(text.sentences([Slots(2), rest, f"{name}."] for name in ("river", "area")), [context])
    torch.testing.assert_close(prompted, text(text.fill("a photo of a {}.", ["river", "area"])))


@given(
    names=CLASS_NAMES,
    depth=st.integers(1, 9),
    before=st.integers(0, 3),
    images=st.sampled_from([None, 1, 7]),
    class_specific=st.booleans(),
)
def test_prompted_text(both, names, depth, before, images, class_specific):
    torch.manual_seed(0)
    stride = 3 * class_specific
    parts = [
        [Slots(before, at * stride), name, Slots(3 - before, at * stride + before), "."]
        for at, name in enumerate(names)
    ]
    prompts = [torch.randn(3 + stride * (len(names) - 1), 16) for _ in range(depth)]
    if images:
        prompts[0] = torch.randn(images, *prompts[0].shape)
    prompts = [prompt.requires_grad_() for prompt in prompts]
    assert_same([clip.text(clip.text.sentences(parts), prompts) for clip in both], prompts)


@given(names=CLASS_NAMES, per_class=st.booleans(), all_tokens=st.booleans())
def test_text_branches(both, names, per_class, all_tokens):
    torch.manual_seed(0)
    shifts = torch.randn(len(names), 1, 16, requires_grad=True)
    branches, parameters = random_branches(16, 9, (lambda stream: stream.tanh() * shifts) if per_class else None)
    outputs = []
    for clip in both:
        sentences = clip.text.fill("a photo of a {}.", names)
        output = (clip.text.tokens if all_tokens else clip.text)(sentences, branches=branches)
        outputs.append(output[torch.arange(output.shape[1]) < sentences.lengths[:, None]] if all_tokens else output)
    assert_same(outputs, [shifts, *parameters])


@pytest.mark.parametrize("depth", [0, 1, 9])
@pytest.mark.parametrize("read", ["__call__", "tokens"])
def test_image_prompts_and_branches(both, depth, read):
    torch.manual_seed(0)
    images, prompts = torch.randn(50, 3, 32, 32), [torch.randn(2, 24, requires_grad=True) for _ in range(depth)]
    branches, parameters = random_branches(24, 9)
    assert_same([getattr(clip.image, read)(images, prompts, branches) for clip in both], prompts + parameters)


def test_every_block_can_be_read(both):
    images = torch.randn(2, 3, 32, 32)
    (features, blocks), expected = (clip.image.with_block_outputs(images) for clip in both)
    assert [block.shape for block in blocks] == [(2, both[0].image.family.prefix + 16, 24)] * 9
    middle = nn.functional.layer_norm(blocks[3][:, -16:], (24,)).mean(dim=1)
    torch.testing.assert_close(both[0].image.mean_patch(images, Fraction(1, 2)), middle)
    torch.testing.assert_close(both[0].image.with_patches(images, [Fraction(1, 2)])[1][0].mean(dim=(1, 2)), middle)
    torch.testing.assert_close((features, blocks), expected, atol=1e-4, rtol=1e-4)


def test_packing_shares_the_prefix_and_stays_linear(causal):
    text = causal.text
    assert text.fill("a photo of a {}.", ["river", "golf course"]).packed.ids.shape == (1, 5 + 3 + 4)
    rows, length = text.fill("a photo of a {}.", [f"class {number}" for number in range(1000)]).packed.ids.shape
    assert length < ROW_LENGTH + 20
    assert rows * length < 1000 * 7


@pytest.mark.parametrize("name", [trainer.__name__ for trainer in TRAINERS])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.5)])
def test_every_trainer_gives_the_plain_logits(name, precision, tolerance, any_backbone, encoder):
    def build(plain):
        own = {f"TRAINER.{name.upper()}.PREC": "fp32" if plain else precision, "TRAINER.DCPL.ENCODER": encoder}
        cfg = build_config(
            [("test", {"TRAINER.NAME": name, "MODEL.BACKBONE.NAME": any_backbone, "USE_CUDA": False, **own})]
        )
        return build_trainer(cfg, ["river", "dense_residential area", "golf course"], plain).eval()

    torch.manual_seed(0)
    batch = Batch(torch.randn(3, 3, 32, 32), torch.arange(3), torch.arange(3))
    fast, plain = build(plain=False), build(plain=True)
    assert all(parameter.dtype == torch.float32 for parameter in fast.parameters())
    with torch.no_grad():
        logits = fast.logits(batch.images)
        torch.testing.assert_close(logits, plain.logits(batch.images), atol=tolerance, rtol=0)
        torch.testing.assert_close(logits[1:2], fast.logits(batch.images[1:2]), atol=tolerance / 5, rtol=0)


@pytest.mark.parametrize(
    ("capabilities", "generation", "expected"),
    [
        ({"avx2": True}, None, torch.float32),
        ({"avx512_bf16": True}, None, torch.bfloat16),
        ({}, 6, torch.float32),
        ({}, 7, torch.float16),
        ({}, 8, torch.bfloat16),
    ],
)
def test_the_hardware_decides_the_precision(capabilities, generation, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: generation is not None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (generation, 0))
    assert Precision.choose().dtype == Precision.choose("fp16").dtype == expected
    assert Precision.choose("fp32").dtype == torch.float32


def test_an_architecture_takes_a_training_checkpoint(causal, backbone, tmp_path, monkeypatch):
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "Tiny", CLIP_CONFIG)
    state = load_file(f"{backbone.removeprefix('local-dir:')}/open_clip_model.safetensors")
    torch.save({"epoch": 20, "state_dict": {f"module.{key}": value for key, value in state.items()}}, tmp_path / "a.pt")
    assert Clip.load("Tiny", FLOAT32, str(tmp_path / "a.pt")).fingerprint == causal.fingerprint
    del state["logit_scale"]
    torch.save(state, tmp_path / "b.pt")
    with pytest.raises(DomainClipError, match=r"b\.pt does not fit Tiny: logit_scale is missing"):
        Clip.load("Tiny", FLOAT32, str(tmp_path / "b.pt"))


@pytest.mark.parametrize(
    ("name", "weights", "message"),
    [("ViT-B/17", "", "is unknown"), ("ViT-B-32", "", "only an architecture"), ("ViT-B-32", "no.pt", "no file no.pt")],
)
def test_a_backbone_never_runs_on_random_weights(name, weights, message):
    with pytest.raises(DomainClipError, match=message):
        Clip.load(name, FLOAT32, weights)


def test_a_method_says_which_tower_it_cannot_use(train, tmp_path):
    resnet = write_clip(tmp_path / "resnet", vision_cfg={"image_size": 32, "layers": [1, 1, 1, 1], "width": 8})
    assert (train("CoOp", tmp_path / "coop", "--backbone", resnet) / "results.json").exists()
    with pytest.raises(SystemExit, match=r"inside the image tower.*not a standard transformer"):
        train("MaPLe", tmp_path / "maple", "--backbone", resnet)

    scaled = write_clip(tmp_path / "scaled", text_cfg={**CLIP_CONFIG["text_cfg"], "ls_init_value": 0.1})
    assert (train("ZeroshotCLIP", tmp_path / "zero", "--backbone", scaled) / "results.json").exists()
    with pytest.raises(SystemExit, match="inside the text tower"):
        train("CoOp", tmp_path / "other", "--backbone", scaled)


def test_a_sentence_is_never_cut_short(causal):
    with pytest.raises(DomainClipError, match="takes 83 tokens"):
        causal.text.fill("{}.", ["river " * 80])
