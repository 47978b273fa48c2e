"""Weight files as training scripts save them, and the reasons for which one is refused."""

import argparse
import io
import json
import shutil
import zipfile
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save, save_file
from tiny import write_clip

from domainclip.checkpoints import read_state
from domainclip.clip import Clip
from domainclip.encoders import pretrained
from domainclip.errors import DomainClipError
from domainclip.precision import Precision
from domainclip.tensors import fingerprint, read_weights

SMALL = {"first.weight": torch.ones(40, 40), "second.weight": torch.zeros(3)}


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def halved(state):
    return {key: value / 2 for key, value in state.items()}


WRAPPERS = {
    "bare": lambda state: {**state, "epoch": 3},
    "other key": lambda state: {"net": state, "loss": {"weight": torch.ones(2)}, "best": torch.tensor(1.0)},
    "nested": lambda state: {"model": {"weights": state}, "optimizer": {"state": dict(enumerate(state.values()))}},
    "compiled and distributed": lambda state: {"state_dict": prefixed("module._orig_mod.", state)},
    "parts compiled": lambda state: {key.replace(".", "._orig_mod.", 1): value for key, value in state.items()},
    "lightning": lambda state: {"state_dict": prefixed("model.clip.", state)},
    "beside an average": lambda state: {"ema": halved(state), "model_state_dict": state},
    "numpy and paths": lambda state: {
        "model": state,
        "optimizer": {"param_groups": [{"lr": np.float64(1e-4), "step": np.int32(3)}]},
        "random": np.random.RandomState(0).get_state(),
        "args": argparse.Namespace(output=Path("runs")),
    },
}


def folder_of(name):
    return Path(name.removeprefix("local-dir:"))


def state_of(name):
    return load_file(next(folder_of(name).glob("*.safetensors")))


def load_clip(name, weights=""):
    return Clip.load(name, Precision.choose("fp32", use_cuda=False), str(weights))


@pytest.fixture
def saved(tmp_path):
    def write(content):
        torch.save(content, tmp_path / "saved.pt")
        return tmp_path / "saved.pt"

    return write


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_backbone_and_an_encoder_find_their_weights_in_a_checkpoint(wrapper, backbone, encoder, saved):
    clip, vit = halved(state_of(backbone)), halved(state_of(encoder))  # not the weights in their own folders
    assert load_clip(backbone, saved(WRAPPERS[wrapper](clip))).fingerprint == fingerprint(clip)
    loaded = pretrained.load(encoder, 224, saved(WRAPPERS[wrapper](vit)))
    assert fingerprint(loaded.model.state_dict()) == fingerprint(vit)


def test_openais_layout_loads_into_either_kind_of_model(backbone, saved, tmp_path):
    state = state_of(backbone)
    sizes = dict.fromkeys(("input_resolution", "context_length", "vocab_size"), torch.tensor(1))
    path = saved(state | sizes | {"logit_scale": state["logit_scale"].reshape(1)})
    assert load_clip(backbone, path).fingerprint == fingerprint(state)
    config = json.loads((folder_of(backbone) / "open_clip_config.json").read_text())
    config["model_cfg"]["custom_text"] = True
    (tmp_path / "open_clip_config.json").write_text(json.dumps(config))
    assert load_clip(f"local-dir:{tmp_path}", path).fingerprint == fingerprint(state)


def test_one_of_two_networks_is_not_guessed(saved):
    with pytest.raises(DomainClipError, match="several networks, student and teacher"):
        read_state(saved({"student": SMALL, "teacher": halved(SMALL)}))
    with pytest.raises(DomainClipError, match="no named tensors"):
        read_state(saved({"epoch": 1}))


def test_a_timm_encoder_takes_the_moving_average_and_never_stays_random(encoder, saved):
    state = state_of(encoder)
    loaded = pretrained.load(encoder, 224, saved({"state_dict": state, "state_dict_ema": halved(state)}))
    assert fingerprint(loaded.model.state_dict()) == fingerprint(halved(state))
    with pytest.raises(DomainClipError, match=r"saved\.pt does not fit test_resnet: it lacks conv1"):
        pretrained.load("test_resnet", 224, saved(SMALL))


def test_the_format_of_transformers_is_refused_by_name(backbone, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "clip"}')
    save_file({"vision_model.a": torch.ones(1), "text_model.a": torch.ones(1)}, tmp_path / "model.safetensors")
    as_weights = [(backbone, tmp_path / name) for name in ("", "config.json", "model.safetensors")]
    for name, weights in [(f"local-dir:{tmp_path}", ""), *as_weights]:
        with pytest.raises(DomainClipError, match=r"transformers, which is not read\. Give"):
            load_clip(name, weights)


def pickled(content, **options):
    torch.save(content, file := io.BytesIO(), **options)
    return file.getvalue()


def zipped(*names):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "")
    return file.getvalue()


REFUSED = {
    "empty.pt": (b"", "is empty"),
    "short.pt": (pickled(SMALL)[:-900], "cut short"),
    "short_old.pt": (pickled(SMALL, _use_new_zipfile_serialization=False)[:-900], "before 1.6"),
    "short.safetensors": (save(SMALL)[:-900], "cut short"),
    "like_a_pickle.safetensors": ((128).to_bytes(8, "little") + b'{"a":', "cut short"),
    "misnamed.safetensors": (pickled(SMALL), "name must end"),
    "page.pt": (b"<!DOCTYPE html>", "web page"),
    "pointer.safetensors": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "archive.pt": (zipped("a.txt"), "zip archive"),
    "script.pt": (zipped("m/version", "m/data.pkl", "m/constants.pkl"), "TorchScript"),
    "objects.pt": (pickled({"a": Fraction(1, 2), "b": np.float64(1)}), r"never run: fractions\.Fraction\. "),
    "objects_old.pt": (pickled({"a": Fraction(1, 2)}, _use_new_zipfile_serialization=False), "before 1.6"),
    "list.pt": (pickled([1]), "holds a list"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_each_cause_is_named_by_itself(name, tmp_path):
    content, cause = REFUSED[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DomainClipError, match=f"{name}.*{cause}") as refusal:
        read_weights(tmp_path / name)
    assert ("cut short" in str(refusal.value)) == (cause == "cut short")


@pytest.mark.parametrize("name", ["model.safetensors", "model.pt"])
def test_a_file_that_is_missing_or_may_not_be_opened_is_not_called_damaged(name, tmp_path, monkeypatch):
    def refuse(*_):  # the mode of a file does not stop root, who often runs the tests
        raise PermissionError(13, "Permission denied")

    with pytest.raises(DomainClipError, match=f"There is no file .*{name}"):
        read_weights(tmp_path / name)
    monkeypatch.setattr(Path, "open", refuse)
    with pytest.raises(DomainClipError, match=rf"{name} cannot be opened: Permission denied\.$"):
        read_weights(tmp_path / name)


def test_a_fault_in_a_models_folder_is_named_too(encoder, tmp_path):
    clip, vit = write_clip(tmp_path / "clip"), shutil.copytree(folder_of(encoder), tmp_path / "vit")
    for path in tmp_path.glob("*/*.safetensors"):
        path.write_bytes(path.read_bytes()[:-900])
    with pytest.raises(DomainClipError, match=r"open_clip_model\.safetensors.*cut short"):
        load_clip(clip)
    with pytest.raises(DomainClipError, match=r"model\.safetensors.*cut short"):
        pretrained.load(f"local-dir:{vit}", 224, None)


def test_what_the_caller_has_allowed_is_neither_used_nor_changed(saved):
    with torch.serialization.safe_globals([Fraction, np.dtype]):
        before = set(torch.serialization.get_safe_globals())
        assert read_weights(saved({"epoch": 2, "rate": np.float64(1)}))["epoch"] == 2
        with pytest.raises(DomainClipError, match="Python objects"):
            read_weights(saved({"a": Fraction(1, 2)}))
        assert set(torch.serialization.get_safe_globals()) == before
