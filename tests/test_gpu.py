"""A card that PyTorch cannot use stops the run. The driver's library and PyTorch's build are simulated."""

import ctypes
import os
from types import SimpleNamespace

import pytest
import torch

from domainclip import gpu
from domainclip.errors import DomainClipError
from domainclip.precision import Precision

V100, A100, ADA, BLACKWELL, KEPLER = (7, 0), (8, 0), (8, 9), (12, 0), (3, 7)
CUDA_13_TARGETS = ("sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "sm_120")
RELEASES = {"12.6": {50, 60, 70, 75, 80, 86, 90}, "13.0": {75, 80, 86, 90, 100, 120}}
PIP = r"\n  pip install torch==[\d.]+\+cu{0} torchvision==[\d.]+\+cu{0} --index-url https://\S+/whl/cu{0}\n"


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def set_up(*cards, driver=13, build="13.0", targets=CUDA_13_TARGETS, status=0):
        def answering(function):
            return lambda pointer, *arguments: setattr(pointer._obj, "value", function(*arguments))

        library = SimpleNamespace(
            cuInit=lambda _: status,
            cuDriverGetVersion=answering(lambda: 1000 * driver + 20),
            cuDeviceGetCount=answering(lambda: len(cards)),
            cuDeviceGet=answering(lambda number: number),
            cuDeviceGetAttribute=answering(lambda key, device: cards[device][key - 75]),
            cuDeviceGetName=lambda name, *_: setattr(name, "value", b"Some card"),
        )
        for number in range(len(cards)):
            (tmp_path / f"nvidia{number}").touch()
        works = bool(cards and build and not status and driver >= float(build))
        releases = {cuda: dict.fromkeys(("x86_64", "aarch64"), codes) for cuda, codes in RELEASES.items()}
        monkeypatch.setattr(gpu, "ctypes", SimpleNamespace(**vars(ctypes) | {"CDLL": lambda _: library}))
        monkeypatch.setattr(gpu, "DEVICE_FILES", tmp_path)
        monkeypatch.setattr(torch.version, "cuda", build)
        monkeypatch.setattr(torch.version, "hip", None)
        monkeypatch.setattr(torch.cuda, "PYTORCH_RELEASES_CODE_CC", releases, raising=False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: works and "CUDA_VISIBLE_DEVICES" not in os.environ)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))  # PyTorch counts unusable ones too
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: list(targets))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return set_up


def device(use_cuda=True):
    return Precision.choose("fp32", use_cuda).device.type


@pytest.mark.parametrize(
    ("card", "options", "cause", "remedy"),
    [
        (A100, {"driver": 12}, "for CUDA 13.0, but the NVIDIA driver only runs CUDA 12", PIP.format(126)),
        (A100, {"build": None}, "no CUDA support", PIP.format(126)),
        (BLACKWELL, {"build": None}, "no CUDA support", PIP.format(130)),
        (V100, {}, "no kernels for compute capability 7.0", PIP.format(126)),
        (V100, {"driver": 11}, "only runs CUDA 11", "driver to one for CUDA 12 or later, and install"),
        (BLACKWELL, {"driver": 12}, "only runs CUDA 12", r"driver to one for CUDA 13 or later\.\n"),
        (KEPLER, {"driver": 11}, "only runs CUDA 11", "No build"),
        (A100, {"status": 803}, "driver does not start", "nvidia-smi"),
    ],
)
def test_an_unusable_card_is_an_error_with_its_cause_and_remedy(card, options, cause, remedy, machine, monkeypatch):
    machine(card, **options)
    for check in (gpu.usable_count, device):
        with pytest.raises(DomainClipError, match=f"(?s){cause}.*{remedy}.*USE_CUDA False"):
            check()
    assert device(use_cuda=False) == "cpu"
    for hidden in ("", "-1"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", hidden)
        assert device() == "cpu"


@pytest.mark.parametrize(("card", "targets"), [(A100, CUDA_13_TARGETS), (ADA, ["sm_86"]), (BLACKWELL, ["compute_90"])])
def test_usable_cards_are_counted_without_starting_cuda(card, targets, machine, monkeypatch):
    machine(card, card, targets=targets)
    monkeypatch.setattr(torch.cuda, "_lazy_init", pytest.fail)
    assert (gpu.usable_count(), device()) == (2, "cuda")


def test_a_run_needs_only_the_first_card_and_a_sweep_all(machine):
    machine(A100, V100)
    assert device() == "cuda"
    with pytest.raises(DomainClipError, match=r"GPU 1 \(Some card\)"):
        gpu.usable_count()


@pytest.mark.parametrize("status", [0, 34, 100, 999])
def test_a_driver_without_a_card_is_no_error(status, machine):
    machine(driver=11, status=status)
    assert (gpu.usable_count(), device()) == (0, "cpu")


def test_a_machine_without_a_driver_runs_on_the_cpu(monkeypatch):
    monkeypatch.setattr(gpu, "LIBRARY", "libabsent.so")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert device() == "cpu"
