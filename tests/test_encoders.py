"""The domain encoders, on random weights with the keys and shapes of the real checkpoints."""

import argparse
import math
import re

import pytest
import timm
import torch
from tiny import write_encoder
from torch.nn import functional as F

from domainclip.clip import Clip
from domainclip.config import build_config
from domainclip.encoders import medsam, rsmae
from domainclip.encoders.encoder import DomainEncoder
from domainclip.encoders.names import encoder_name, find_weights
from domainclip.errors import DomainClipError
from domainclip.precision import Precision


def layers(prefix, **shapes):
    for name, shape in shapes.items():
        yield f"{prefix}{name.replace('__', '.')}.weight", shape
        yield f"{prefix}{name.replace('__', '.')}.bias", shape[:1]


def block(prefix, width, mlp="fc"):
    hidden = {f"mlp__{mlp}1": (4 * width, width), f"mlp__{mlp}2": (width, 4 * width)}
    attention = {"attn__qkv": (3 * width, width), "attn__proj": (width, width)}
    return layers(prefix, norm1=(width,), norm2=(width,), **attention, **hidden)


def mae_layout(vitae):
    shapes = {"cls_token": (1, 1, 768), "pos_embed": (1, 197, 768)}
    shapes |= {"mask_token": (1, 1, 512), "decoder_pos_embed": (1, 197, 512)}
    shapes |= layers("", patch_embed__proj=(768, 3, 16, 16), norm=(768,), decoder_norm=(512,))
    shapes |= layers("", decoder_embed=(512, 768), decoder_pred=(768, 512))
    for index in range(8):
        shapes |= block(f"decoder_blocks.{index}.", 512)
    for prefix in (f"blocks.{index}." for index in range(12)):
        shapes |= block(prefix, 768)
        if vitae:
            del shapes[f"{prefix}attn.qkv.bias"]
            shapes |= {f"{prefix}attn.{name}_bias": (768,) for name in "qv"}
            shapes |= layers(prefix, PCM__0=(3072, 4, 3, 3), PCM__1=(3072,), PCM__3=(768, 16, 3, 3))
            shapes |= {f"{prefix}PCM.1.running_{name}": (3072,) for name in ("mean", "var")}
            shapes[f"{prefix}PCM.1.num_batches_tracked"] = ()
    return shapes


def medsam_layout():
    shapes = {"pos_embed": (1, 64, 64, 768), "neck.0.weight": (256, 768, 1, 1), "neck.2.weight": (256, 256, 3, 3)}
    shapes |= layers("", patch_embed__proj=(768, 3, 16, 16), neck__1=(256,), neck__3=(256,))
    for index in range(12):
        shapes |= block(f"blocks.{index}.", 768, mlp="lin")
        shapes |= {f"blocks.{index}.attn.rel_pos_{axis}": (127 if index % 3 == 2 else 27, 64) for axis in "hw"}
    return {f"image_encoder.{key}": shape for key, shape in shapes.items()}


def random_weights(shapes):
    """Overlapping views of a few values, so that the file stays small."""
    torch.manual_seed(0)
    state = {
        key: (0.02 * torch.randn(sum(shape) + 1)).as_strided(shape, [1] * len(shape)) for key, shape in shapes.items()
    }
    return state | {key: torch.ones(3072) for key in state if key.endswith("running_var")}


@pytest.fixture(scope="module")
def clip(backbone):
    return Clip.load(backbone, Precision.choose(use_cuda=False))


@pytest.mark.parametrize(
    ("name", "tensors", "parameters", "feature", "width"),
    [("rsmae_vit", 254, 85_798_656, "decoder", 512), ("rsmae_vitae", 374, 88_563_456, "encoder", 768)],
)
def test_rsmae_loads_from_its_real_layout(name, tensors, parameters, feature, width, clip, tmp_path):
    shapes = mae_layout(vitae=name == "rsmae_vitae")
    in_encoder = [shape for key, shape in shapes.items() if not re.search("decoder|mask|running|tracked", key)]
    assert (len(shapes), sum(map(math.prod, in_encoder))) == (tensors, parameters)
    (tmp_path / "weights").mkdir()
    content = {"model": random_weights(shapes), "args": argparse.Namespace(lr=1), "epoch": 1599}
    torch.save(content, tmp_path / "weights" / rsmae.FILES[name][0])
    path = find_weights(name, str(tmp_path))
    encoder, images = DomainEncoder(name, clip, path, feature=feature), torch.randn(2, 3, 32, 32)
    features = encoder(images)
    assert features.shape == (2, encoder.width) == (2, width)
    torch.testing.assert_close(encoder(images[1:]), features[1:], atol=1e-3, rtol=0)
    with pytest.raises(DomainClipError, match=r"is not the rsmae_\w+ checkpoint.*blocks\.0\."):
        DomainEncoder(*rsmae.FILES.keys() - {name}, clip, path)


def test_medsam_downloads_and_loads_from_its_real_layout(clip, tmp_path, monkeypatch):
    shapes = medsam_layout()
    assert (len(shapes), sum(map(math.prod, shapes.values()))) == (177, 89_670_912)
    state = random_weights(shapes | {"mask_decoder.iou_token.weight": (1, 256)})
    monkeypatch.setattr("domainclip.encoders.encoder.fetch_file", lambda url, checksum, path: torch.save(state, path))
    encoder = DomainEncoder("medsam", clip, tmp_path / medsam.FILE, size=64)
    assert encoder(torch.randn(2, 3, 32, 32)).shape == (2, 256)
    del state["image_encoder.neck.0.weight"]
    torch.save(state, tmp_path / "part.pth")
    with pytest.raises(DomainClipError, match=r"neck\.0\.weight is missing"):
        DomainEncoder("medsam", clip, tmp_path / "part.pth")


@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [("vit_tiny_patch16_224", {"depth": 1, "reg_tokens": 2}), ("test_resnet", {})],
)
def test_a_timm_model_gives_its_mean_patch_token_on_its_own_normalisation(architecture, arguments, backbone, tmp_path):
    name, clip = (
        write_encoder(tmp_path, architecture, **arguments),
        Clip.load(backbone, Precision.choose("fp32", False)),
    )
    pixels, model = torch.randint(256, (2, 3, 32, 32), dtype=torch.uint8), timm.create_model(name, pretrained=True)
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    enlarged = F.interpolate(pixels / 255, 224, mode="bicubic", antialias=True)
    tokens = model.eval().forward_features((enlarged - mean) / std)
    expected = tokens[:, 3:].mean(dim=1) if arguments else tokens.mean(dim=(2, 3))
    torch.testing.assert_close(
        DomainEncoder(name, clip, None)(clip.image.normalize(pixels)), expected, atol=1e-4, rtol=0
    )


def test_auto_is_the_papers_encoder_once_its_file_is_there(tmp_path):
    def names(asked):
        return [encoder_name(asked, name, str(tmp_path)) for name in ("UCM", "btmri", "Digits")]

    assert (names("auto"), names("paper")) == (["clip"] * 3, ["rsmae_vit", "medsam", "clip"])
    (tmp_path / "weights").mkdir()
    for file in (rsmae.FILES["rsmae_vit"][0], medsam.FILE):
        (tmp_path / "weights" / file).touch()
    assert (names("auto"), names("vitae")) == (names("paper"), ["rsmae_vitae"] * 3)


def test_missing_weights_stop_the_run_before_any_download(train, tmp_path):
    with pytest.raises(SystemExit) as stop:
        train("DCPL", tmp_path / "out", "--root", tmp_path, **{"DATASET.NAME": "UCM", "TRAINER.DCPL.ENCODER": "vit"})
    for advice in ("https://1drv.ms/", str(tmp_path / "weights/vit-b-checkpoint-1599.pth"), "LSDM=clip bash"):
        assert advice in str(stop.value)
    assert not list(tmp_path.iterdir())


def test_a_web_page_saved_as_the_weights_is_an_error(train, tmp_path):
    (tmp_path / "page.pth").write_text("<!DOCTYPE html><title>Sign in</title>")
    own = {"ENCODER": "vit", "ENCODER_SIZE": 0, "ENCODER_WEIGHTS": tmp_path / "page.pth"}
    with pytest.raises(SystemExit, match=r"page\.pth cannot be read as weights"):
        train("DCPL", tmp_path / "out", **{f"TRAINER.DCPL.{key}": value for key, value in own.items()})


def test_an_unknown_encoder_is_an_error(train, tmp_path):
    with pytest.raises(SystemExit, match="'dino' is unknown"):
        train("DCPL", tmp_path, **{"TRAINER.DCPL.ENCODER": "dino"})


def test_the_papers_encoders_get_the_published_control_nets(tmp_path):
    (tmp_path / "any.pth").touch()
    own = {"TRAINER.NAME": "DCPL", "DATASET.NAME": "UCM", "TRAINER.DCPL.ENCODER_WEIGHTS": str(tmp_path / "any.pth")}
    assert build_config([("test", own)]).TRAINER.DCPL.CONTROL_NETS == "published"
