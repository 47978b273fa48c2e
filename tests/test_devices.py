"""Tensors stay on the right device, and a step never waits for it. The device is simulated."""

import pytest
import torch
from second_device import DEVICE, SecondDevice
from tiny import results

import domainclip
from domainclip.engine.learner import Learner
from domainclip.precision import Precision
from domainclip.registry import TRAINERS


@pytest.fixture
def device(monkeypatch):
    def choose(asked="auto", use_cuda=True):
        return Precision(DEVICE if use_cuda else torch.device("cpu"), torch.float32)

    monkeypatch.setattr(Precision, "choose", choose)
    with SecondDevice() as simulated:
        yield simulated


def test_the_simulation_notices_what_a_gpu_would(device):
    there = torch.ones(2, device=DEVICE)
    assert (there * torch.tensor(2.0))[torch.arange(1)].cpu().numpy() == [2]
    assert not device.faults
    assert (there + torch.ones(2)).numpy().all()
    assert {fault.split()[0] for fault in device.faults} == {"add", "numpy"}
    device.waits.clear()
    assert there.sum().item() == 2
    assert len(device.waits) == 1


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *(pytest.param(method.__name__, {}, id=method.__name__) for method in TRAINERS),
        pytest.param("DCPL", {"TRAINER.DCPL.ENCODER": "clip", "TRAINER.DCPL.ENCODER_SIZE": 0}, id="DCPL-clip"),
    ],
)
def test_a_run_keeps_to_its_device(name, settings, device, train, tmp_path, monkeypatch):
    def watched(learner, batch):
        device.waits.clear()
        gradients = differentiate(learner, batch)
        waits.append(list(device.waits))
        return gradients

    waits, differentiate = [], Learner._differentiate
    monkeypatch.setattr(Learner, "_differentiate", watched)
    assert results(train(name, tmp_path, **settings, **{"OPTIM.MAX_EPOCH": 1}))["accuracy"] >= 0
    assert not device.faults
    # The first step may still move what it needs. OTAT's Sinkhorn asks whether it has converged, except in a graph.
    assert [wait for later in waits[1:] for wait in later if "sinkhorn.py" not in wait] == []


def test_a_fitted_model_keeps_to_its_device(device, backbone, data_root, tmp_path):
    images = data_root / "custom"
    domainclip.fit(images, backbone=backbone, shots=3, unlabelled=images, out=tmp_path / "model")
    model = domainclip.load(tmp_path / "model")
    assert model.trainer.weight.device == DEVICE
    assert all(own.label for transductive in (False, True) for own in model.predict(images, transductive=transductive))
    assert model.evaluate(images).accuracy > 50
    assert not device.faults
