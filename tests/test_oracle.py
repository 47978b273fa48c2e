"""The trainers against the outputs of the published code, on OpenAI's real ViT-B/16 in float32."""

import json

import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

from domainclip.clip import Clip
from domainclip.config import build_config
from domainclip.data.images import ImageReader
from domainclip.data.transforms import evaluation_transform
from domainclip.engine.model_file import find_model
from domainclip.precision import Precision
from domainclip.registry import TRAINERS

CASES = ("zeroshot", "coop_end", "coop_middle", "coop_front_csc", "cocoop", "maple", "dcpl")


@pytest.fixture(scope="module")
def oracle(shared):
    return shared / "oracle"


@pytest.fixture(scope="module")
def real_clip(oracle):
    return Clip.load("ViT-B/16", Precision.choose("fp32"))


def of_case(path, *cases):
    pairs = ((*key.split("/"), value) for key, value in load_file(path).items())
    return {key.removeprefix("prompt_learner."): value.float() for case, key, value in pairs if case in cases}


@pytest.mark.parametrize("name", CASES)
def test_logits_and_gradients_match_the_published_code(name, oracle, real_clip, monkeypatch):
    expected = json.loads((oracle / "expected.json").read_text())
    case, device = expected["cases"][name], real_clip.precision.device
    values = of_case(oracle / "parameters.safetensors", name, "maple" if name == "dcpl" else name)
    if name == "dcpl":
        domain_features = values.pop("domain_features").to(device)

        class StoredEncoder:
            name, fingerprint, width = "stored", "", 512

            def __call__(self, images):
                return domain_features

        monkeypatch.setattr("domainclip.trainers.dcpl.load_encoder", lambda *_: StoredEncoder())
    options = {"cocoop": {"CTX_INIT": "a photo of a"}, "dcpl": {"CONTROL_NETS": "published"}}.get(
        name, case["settings"]
    )
    section = {f"TRAINER.{case['trainer']}.{key}".upper(): value for key, value in options.items()}
    cfg = build_config([("test", {"TRAINER.NAME": case["trainer"], **section})])
    trainer = TRAINERS.get(case["trainer"])(cfg, real_clip, expected["classnames"]).eval()
    trainer.load_values(values, name)

    transform = evaluation_transform(cfg.INPUT, real_clip.image.size)
    pixels = torch.stack([transform(ImageReader()(oracle / "images" / file)) for file in expected["images"]])
    logits = trainer.logits(real_clip.image.normalize(pixels.to(device))).cpu()
    torch.testing.assert_close(logits, torch.tensor(case["logits"]), atol=1e-3, rtol=0)

    gradients = of_case(oracle / "gradients.safetensors", name)
    assert bool(gradients) == (name != "zeroshot")
    if gradients:
        F.cross_entropy(logits, torch.tensor(expected["labels"])).backward()
    for key, gradient in gradients.items():
        error = trainer.get_parameter(key).grad.cpu() - gradient
        assert error.norm() / gradient.norm() < 1e-3
        assert error.abs().max() < 1e-3


def test_a_checkpoint_written_by_dassl_gives_the_published_values(oracle):
    model = find_model(oracle / "dassl_coop_run", 50)
    assert model.values.keys() == {"ctx"}
    assert torch.equal(model.values["ctx"].float(), of_case(oracle / "parameters.safetensors", "coop_end")["ctx"])
