"""Backbones by name, and the activation and preprocessing that a weights file does not record."""

import json
import shutil
import sys
from pathlib import Path

import open_clip
import pytest
import torch
from PIL import Image
from tiny import CLIP_CONFIG, results, write_clip, write_siglip

import domainclip
from domainclip.clip import Clip, loading, traits
from domainclip.clip.named import BACKBONES, Backbone
from domainclip.clip.tokenizer import load_tokenizer
from domainclip.commands import main
from domainclip.config import SHIPPED, build_config
from domainclip.data.transforms import evaluation_transform
from domainclip.engine.building import build_trainer
from domainclip.errors import DomainClipError
from domainclip.experiments.staleness import Staleness
from domainclip.precision import Precision
from domainclip.registry import DATASETS

HALVES = (0.5, 0.5, 0.5)
FLOAT32 = Precision.choose("fp32", use_cuda=False)


def weights_of(backbone):
    return f"{backbone.removeprefix('local-dir:')}/open_clip_model.safetensors"


def clip_of(name, weights="", **more):
    settings = {"TRAINER.NAME": "LinearProbe", "MODEL.BACKBONE.NAME": name, "MODEL.BACKBONE.WEIGHTS": weights, **more}
    return build_trainer(build_config([("test", settings)]), "ab").clip


@pytest.fixture
def shrunk(monkeypatch):
    """Makes real architectures tiny, and leaves them their pretrained models' records."""
    for name in ("ViT-B-32", "ViT-B-32-quickgelu", "ViT-L-14", "ViT-B-16-SigLIP"):
        monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, name, CLIP_CONFIG | {"quick_gelu": "quickgelu" in name})


@pytest.mark.parametrize("name", BACKBONES)
def test_a_declaration_agrees_with_open_clip_and_the_docs(name):
    own, docs = BACKBONES[name], (SHIPPED.parent / "docs/backbones.md").read_text(encoding="utf-8")
    assert f"`{name}`" in docs
    assert own.licence in docs
    assert all(DATASETS.get(dataset) for dataset in own.seen)
    assert own.model == f"hf-hub:{own.repository}" or own.model in open_clip.list_models()
    if own.repository.startswith("timm/"):  # open_clip has a record of these
        configs = (open_clip.get_pretrained_cfg(own.model, tag) for tag in ("openai", "webli"))
        (config,) = (config for config in configs if config.get("hf_hub") == f"{own.repository}/")
        expected = {**vars(open_clip.transform.PreprocessCfg()), **own.preprocessing}
        assert all(config[key] == expected[key] for key in ("mean", "std", "resize_mode"))
        assert config.get("quick_gelu", False) == own.model.endswith("quickgelu")


def test_a_named_backbone_takes_its_file_and_says_what_it_has_seen(backbone, shrunk, train, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setitem(BACKBONES, "Seen", Backbone("ViT-B-32-quickgelu", "a/b", "MIT", "c.pt", seen=("Custom",)))
    monkeypatch.setattr(loading, "download_pretrained_from_hf", lambda *a: asked.append(a) or weights_of(backbone))
    content = Path(weights_of(backbone)).read_bytes()
    named, local = train("CoOp", tmp_path / "named", "--backbone", "Seen"), train("CoOp", tmp_path / "local")
    assert asked == [("a/b", "c.pt")]
    assert Path(weights_of(backbone)).read_bytes() == content  # it stays mapped, and the towers rescale some matrices
    assert (named / "predictions.csv").read_text() == (local / "predictions.csv").read_text()
    assert "Seen was pretrained on images of Custom" in (named / "log.txt").read_text()


def test_a_missing_extra_is_named_with_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(DomainClipError, match=r"'BiomedCLIP' needs transformers.*pip install '\.\[transformers\]'"):
        Clip.load("BiomedCLIP", FLOAT32)


def test_an_architecture_asks_for_what_its_pretrained_models_leave_open(backbone, shrunk):
    file = weights_of(backbone)
    with pytest.raises(DomainClipError, match=r"Or set MODEL\.BACKBONE\.ACTIVATION \(GELU or QuickGELU\)\.$"):
        clip_of("ViT-B-32", file)
    with pytest.raises(DomainClipError, match=r"Or set INPUT\.PIXEL_MEAN \(.*0\.5.*INPUT\.PIXEL_STD"):
        clip_of("ViT-L-14", file, **{"MODEL.BACKBONE.ACTIVATION": "GELU"})
    for name, more in (
        ("ViT-B-32", {"MODEL.BACKBONE.ACTIVATION": "QuickGELU"}),
        ("ViT-B-32-quickgelu", {}),
        ("ViT-B/32", {}),
    ):
        assert clip_of(name, file, **more).traits == clip_of(backbone).traits
    siglip = clip_of("ViT-B-16-SigLIP", file).image
    assert (siglip.mean, siglip.std, siglip.resize_mode) == (HALVES, HALVES, "squash")


def test_statistics_correct_a_weights_file_only(backbone, train, tmp_path):
    stated = {"INPUT.PIXEL_MEAN": HALVES, "INPUT.PIXEL_STD": HALVES}
    with pytest.raises(SystemExit, match=r"INPUT\.PIXEL_MEAN is .* Leave the key out"):
        train("CoOp", tmp_path / "refused", **stated)
    corrected = train("CoOp", tmp_path / "run", **stated, **{"MODEL.BACKBONE.WEIGHTS": weights_of(backbone)})
    assert domainclip.load(corrected).trainer.clip.image.std == HALVES
    with pytest.raises(DomainClipError, match=r"INPUT\.PIXEL_STD is \(1, 0, 1\), but must be three numbers"):
        clip_of(backbone, weights_of(backbone), **{"INPUT.PIXEL_STD": (1, 0, 1)})


def test_the_statistics_in_coops_configs_do_not_overrule_another_model(train, tmp_path):
    siglip = write_siglip(tmp_path / "siglip")
    given = {"MODEL.BACKBONE.WEIGHTS": weights_of(siglip), "INPUT.PIXEL_MEAN": open_clip.OPENAI_DATASET_MEAN}
    with pytest.raises(SystemExit, match=r"takes \(0\.5, 0\.5, 0\.5\)"):
        train("CoOp", tmp_path / "run", "--backbone", siglip, **given)


@pytest.mark.parametrize("mode", ["shortest", "squash", "longest"])
@pytest.mark.parametrize("size", [(64, 32), (48, 96)])
def test_images_are_resized_as_open_clip_does(mode, size):
    image = Image.effect_mandelbrot(size, (-2, -1, 1, 1), 20).convert("RGB")
    theirs = open_clip.image_transform(32, is_train=False, mean=(0, 0, 0), std=(1, 1, 1), resize_mode=mode)
    options = build_config([("test", {"TRAINER.NAME": "Blend"})]).INPUT
    torch.testing.assert_close(evaluation_transform(options, (32, 32), mode)(image) / 255, theirs(image))


def test_the_resize_mode_reaches_the_results_and_the_feature_cache(train, tmp_path):
    modes = {
        mode: train("ZeroshotCLIP", tmp_path / mode, **{"INPUT.RESIZE_MODE": mode}) for mode in ("auto", "longest")
    }
    assert [results(run)["fingerprints"][traits.RESIZE_MODE] for run in modes.values()] == ["shortest", "longest"]
    assert len({(run / "predictions.csv").read_text() for run in modes.values()}) == 2


def test_the_text_tower_is_read_only_when_it_is_used(backbone):
    whole, lazy = Clip.load(backbone, FLOAT32), Clip.load(backbone, FLOAT32, weights_of(backbone))
    assert "text" not in vars(lazy)
    with torch.inference_mode():
        features = [clip.text(clip.text.fill("{}", ["river"])) for clip in (lazy, whole)]
    assert torch.equal(*features)
    assert lazy.fingerprint == whole.fingerprint


def test_a_remembered_fingerprint_follows_the_file(backbone, tmp_path):
    other, file = write_clip(tmp_path / "other", seed=1), tmp_path / "weights.safetensors"
    for source in (backbone, other, backbone):
        shutil.copy(weights_of(source), file)
        assert Clip.load(backbone, FLOAT32, str(file)).fingerprint == Clip.load(source, FLOAT32).fingerprint


@pytest.mark.parametrize(
    "vision",
    [
        {"layers": [1, 1, 1, 1], "width": 8},
        {"timm_model_name": "test_convnext", "timm_pool": "", "timm_proj": "linear"},
        {**CLIP_CONFIG["vision_cfg"], "pool_type": "avg"},
        {"timm_model_name": "test_vit", "timm_pool": "token", "timm_model_kwargs": {"img_size": 32, "init_values": 1}},
    ],
    ids=["resnet", "convnext", "mean pooling", "layer scale"],
)
def test_blend_takes_any_image_tower(vision, data_root, tmp_path):
    other = write_clip(tmp_path / "clip", vision_cfg={**vision, "image_size": 32})
    assert domainclip.fit(data_root / "custom", shots=3, backbone=other).accuracy > 90


def test_a_sweep_on_another_backbone_has_its_own_folders_and_report(backbone, data_root, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(Path(backbone.removeprefix("local-dir:")))
    grid = {
        "protocol": "base2new",
        "datasets": "custom",
        "shots": 2,
        "seeds": 1,
        "methods": {"B": {"trainer": "Blend"}},
    }
    (tmp_path / "grid.yaml").write_text(json.dumps(grid))
    flags = [str(tmp_path / "grid.yaml"), "--root", str(data_root), "--output-dir", str(tmp_path)]
    main(["sweep", *flags, "--backbone", "local-dir:."])
    assert results(tmp_path / "base2new/test_new/custom/shots_2/Blend/vit_b16+local-dir_./seed1")["total"]
    assert "on the backbone local-dir:." in capsys.readouterr().out
    assert "missing" not in next((tmp_path / "reports").glob("grid+local-dir*.md")).read_text()


def test_a_file_that_changes_before_the_text_tower_is_read_is_an_error(backbone, tmp_path):
    other, file = write_clip(tmp_path / "other", seed=1), shutil.copy(weights_of(backbone), tmp_path / "a.safetensors")
    clip = Clip.load(backbone, FLOAT32, str(file))
    with Path(file).open("r+b") as opened:
        opened.write(Path(weights_of(other)).read_bytes())
    with pytest.raises(DomainClipError, match=r"a\.safetensors has changed since it was loaded"):
        _ = clip.text


def test_a_model_loads_in_inference_mode(backbone, train, data_root, tmp_path):
    trained = train("CoOp", tmp_path, **{"MODEL.BACKBONE.WEIGHTS": weights_of(backbone)})
    with torch.inference_mode():
        inside = domainclip.load(trained).predict(data_root / "custom/sand")
    assert inside == domainclip.load(trained).predict(data_root / "custom/sand")


def test_a_pretrained_model_keeps_its_activation(backbone):
    with pytest.raises(DomainClipError, match="ACTIVATION is for a file"):
        clip_of(backbone, **{"MODEL.BACKBONE.ACTIVATION": "GELU"})


def test_a_run_that_cropped_for_a_backbone_that_squashes_is_stale(any_backbone, train, tmp_path):
    stored = results(train("ZeroshotCLIP", tmp_path, "--backbone", any_backbone))
    assert not Staleness().cause(stored)
    squashes = stored["fingerprints"].pop(traits.RESIZE_MODE) == "squash"
    assert ("other preprocessing" in Staleness().cause(stored)) == squashes


def test_siglips_tokenizer_ignores_the_padding_and_truncation_of_its_file(tmp_path):
    name, file = write_siglip(tmp_path), tmp_path / "tokenizer.json"
    words = "a photo of a dense residential area"
    expected = load_tokenizer(name).encode(words, add_special_tokens=True)
    padding = {"strategy": {"Fixed": 64}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "<pad>"}
    truncation = {"max_length": 3, "strategy": "LongestFirst", "direction": "Right", "stride": 0}
    file.write_text(json.dumps(json.loads(file.read_bytes()) | {"padding": padding, "truncation": truncation}))
    assert load_tokenizer(name).encode(words, add_special_tokens=True) == expected
    assert 3 < len(expected) < 64
