"""An exported model gives the float32 model's probabilities with ONNX Runtime alone."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from tiny import CLIP_CONFIG, COLOURS, write_clip

import domainclip
from domainclip.commands import main
from domainclip.registry import TRAINERS

SHORT = {"OPTIM.MAX_EPOCH": 2, "OPTIM.STEPS_PER_SHOT": 0, "OPTIM.WARMUP_EPOCH": 0}
OTAT = {"IMAGE_ADAPTERS": 1, "TEXT_ADAPTERS": 1, "ATTENTION_FROM": 2}


@pytest.fixture(scope="module")
def shallow(tmp_path_factory):
    """Tracing takes time for every block, so this backbone has two."""
    towers = {name: CLIP_CONFIG[name] | {"layers": 2} for name in ("vision_cfg", "text_cfg")}
    return write_clip(tmp_path_factory.mktemp("shallow"), **towers)


@pytest.fixture(scope="module")
def pixels():
    """The classes' colours, and mixtures of them that leave a model in doubt."""
    random, colours = np.random.default_rng(1), np.array(list(COLOURS.values()))
    means = np.concatenate([colours, (colours + colours[::-1]) / 2])[:, None, None]
    images = np.clip(means + random.normal(0, 25, (len(means), 32, 32, 3)), 0, 255)
    return np.concatenate([images, random.integers(256, size=(1, 32, 32, 3))]).astype(np.uint8)


def fit(data_root, backbone, trainer="Blend", out=None, **settings):
    return domainclip.fit(data_root / "custom", trainer=trainer, backbone=backbone, shots=3, out=out, settings=settings)


def assert_exported_as(model, file, pixels):
    probabilities, familiar = onnxruntime.InferenceSession(file).run(None, {"pixels": pixels})
    predictions = model.predict(pixels, top=len(model.labels))
    expected = [[dict(prediction.ranking)[label] for label in model.labels] for prediction in predictions]
    np.testing.assert_allclose(probabilities, expected, atol=1e-3)
    assert familiar.tolist() == [prediction.familiar for prediction in predictions]


@pytest.mark.parametrize("method", list(TRAINERS), ids=lambda method: method.__name__)
def test_every_trainer_is_exported(method, shallow, encoder, data_root, pixels, tmp_path):
    wanted = {"PREC": "fp32", "PROMPT_DEPTH": 2, "ENCODER": encoder, "ENCODER_SIZE": 48, **OTAT}
    own = {key: wanted[name] for key in method.settings() if (name := key.rpartition(".")[2]) in wanted}
    model = fit(data_root, shallow, method.__name__, **SHORT, **own)
    model.export(tmp_path / "model.onnx")
    assert_exported_as(model, tmp_path / "model.onnx", pixels)


def test_dcpl_is_exported_with_the_backbone_as_its_encoder(shallow, data_root, pixels, tmp_path):
    model = fit(data_root, shallow, "DCPL", **SHORT, **{"TRAINER.DCPL.PREC": "fp32", "TRAINER.MAPLE.PROMPT_DEPTH": 2})
    assert model.trainer.facts["encoder"] == "clip"
    model.export(tmp_path / "model.onnx")
    assert_exported_as(model, tmp_path / "model.onnx", pixels)


def test_a_model_of_low_precision_is_exported_in_float32_with_the_classes_given(
    any_backbone, data_root, pixels, tmp_path
):
    fit(data_root, any_backbone, out=tmp_path / "model", **{"TRAINER.BLEND.PREC": "bf16"})
    main(["export", str(tmp_path / "model"), "--out", str(file := tmp_path / "a.onnx"), "--classes", "snow,sand"])
    assert_exported_as(
        domainclip.load(tmp_path / "model", ["snow", "sand"], {"TRAINER.BLEND.PREC": "fp32"}), file, pixels
    )
    metadata = onnxruntime.InferenceSession(file).get_modelmeta().custom_metadata_map
    assert (json.loads(metadata["labels"]), json.loads(metadata["size"])) == (["snow", "sand"], [32, 32])
    assert not re.search(rb"data:image|\.py\b|\.png", file.read_bytes())


@pytest.mark.parametrize("mode", ["shortest", "squash", "longest"])
def test_the_docs_example_needs_only_onnx_runtime(mode, data_root, tmp_path):
    towers = {name: CLIP_CONFIG[name] | {"layers": 1} for name in ("vision_cfg", "text_cfg")}
    backbone = write_clip(tmp_path / "clip", **towers)
    weights = {"MODEL.BACKBONE.WEIGHTS": tmp_path / "clip/open_clip_model.safetensors", "INPUT.RESIZE_MODE": mode}
    model = fit(data_root, backbone, **weights, **{"TRAINER.BLEND.PREC": "fp32"})
    model.export(tmp_path / "model.onnx")
    Image.open(data_root / "custom/sand/0.png").resize((96, 48)).save(tmp_path / "image.png")
    page = (Path(__file__).parents[1] / "docs/export.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    code += "import sys; assert not {'torch', 'domainclip'} & sys.modules.keys()"
    label, probability, _ = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    (expected,) = model.predict(tmp_path / "image.png")
    assert (label, float(probability)) == (expected.label, pytest.approx(expected.probability, abs=0.01))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda logits: logits if logits.sum() > 0 else -logits, "cannot turn the `logits` of Blend"),
        (lambda logits: torch.tensor(np.random.default_rng().normal(size=(1, 6))).float() + 0 * logits, "differ from"),
    ],
)
def test_a_trainer_that_no_graph_can_follow_is_refused(change, message, shallow, data_root, tmp_path):
    model = fit(data_root, shallow, **{"TRAINER.BLEND.PREC": "fp32"})
    logits = model.trainer.logits
    model.trainer.logits = lambda images: change(logits(images))
    with pytest.raises(domainclip.DomainClipError, match=message):
        model.export(tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()


def test_another_file_is_not_replaced(shallow, data_root, tmp_path):
    model = fit(data_root, shallow)
    (tmp_path / "mine.onnx").write_text("mine")
    for name, message in (("mine.onnx", "is not replaced"), ("model.pt", "extension")):
        with pytest.raises(domainclip.DomainClipError, match=message):
            model.export(tmp_path / name)
