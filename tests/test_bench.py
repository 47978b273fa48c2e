import json

import numpy as np
import pytest
import torch

from domainclip.benchmark import prediction, workload
from domainclip.clip import Clip
from domainclip.commands import bench, main
from domainclip.encoders.encoder import DomainEncoder
from domainclip.errors import DomainClipError, require
from domainclip.precision import Precision
from domainclip.registry import TRAINERS


def test_the_benchmark_sets_ours_beside_the_baseline(backbone, encoder, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(bench, "_in_a_process", bench._call)
    monkeypatch.setattr("domainclip.benchmark.timing._SECONDS", 0)
    monkeypatch.setattr("domainclip.benchmark.timing._MATRICES", [(32, 32)])
    tiny = ["MODEL.BACKBONE.NAME", backbone, "TRAINER.DCPL.ENCODER", encoder, "TRAINER.DCPL.ENCODER_SIZE", "32"]
    narrow = ["--trainers", "DCPL,OTAT,LinearProbe", "--classes", "3", "--batch", "4", "--images", "4"]
    main(["bench", *narrow, "--json", str(tmp_path / "bench.json"), *tiny])
    content, printed = json.loads((tmp_path / "bench.json").read_text()), capsys.readouterr().out
    assert [(case["trainer"], bool(case["ours"]["step_seconds"])) for case in content["cases"]] == [
        ("DCPL", True),
        ("OTAT", True),
        ("LinearProbe", False),
    ]
    dcpl = content["cases"][0]
    assert f"{dcpl['baseline']['step_seconds'] / dcpl['ours']['step_seconds']:.1f}x" in printed
    assert content["machine"]["ceiling_gflops"] > 0


@pytest.mark.parametrize("images", ["noise", "custom"])
def test_prediction_is_timed_beside_open_clip(images, backbone, data_root, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(bench, "_in_a_process", bench._call)
    monkeypatch.setattr("domainclip.benchmark.timing._SECONDS", 0)
    monkeypatch.setattr("domainclip.benchmark.timing._MATRICES", [(32, 32)])
    monkeypatch.setenv("DOMAINCLIP_CACHE", str(tmp_path))
    narrow = ["--trainers", "Blend", "--classes", "2", "--images", "4", "--json", str(tmp_path / "bench.json")]
    data = ["--data", str(data_root / "custom")] if images == "custom" else []
    main(["bench", *narrow, *data, "MODEL.BACKBONE.NAME", backbone])
    figures = json.loads((tmp_path / "bench.json").read_text())["prediction"]
    assert figures["images"] == images
    assert f"{figures['map'] / figures['baseline']:.1f}x" in capsys.readouterr().out.splitlines()[-1]


def test_images_that_open_clip_cannot_read_are_refused_at_once(backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(bench, "_in_a_process", bench._call)
    monkeypatch.setenv("DOMAINCLIP_CACHE", str(tmp_path))
    for number in range(12):
        (folder := tmp_path / "data" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        workload.write_scene(folder / f"{number}.tif", np.full((8, 8, 5), number, np.uint16))
    with pytest.raises(SystemExit, match=r"\d\.tif is no 8-bit grey or RGB picture"):
        main(["bench", "--data", str(tmp_path / "data"), "MODEL.BACKBONE.NAME", backbone])


def test_the_check_of_a_device_passes_and_names_what_fails(backbone, encoder, tmp_path, monkeypatch):
    def wrong_in_one_precision(own, images):
        return logits(own, images) * (1.2 if own.options.PREC == "fp32" else 1)

    logits = TRAINERS.get("CoOp").logits
    monkeypatch.setattr(TRAINERS.get("CoOp"), "logits", wrong_in_one_precision)
    monkeypatch.setattr(TRAINERS.get("CoCoOp"), "build", lambda _: 1 / 0)
    monkeypatch.setenv("DOMAINCLIP_CACHE", str(tmp_path))
    tiny = ["MODEL.BACKBONE.NAME", backbone, "TRAINER.DCPL.ENCODER", encoder, "TRAINER.DCPL.ENCODER_SIZE", "32"]
    with pytest.raises(SystemExit, match=r"2 check\(s\) failed: CoCoOp; CoOp\."):
        main(["check-gpu", "--cpu", "--no-bench", "--json", str(tmp_path / "check.json"), *tiny])
    checks = {own["check"]: own for own in json.loads((tmp_path / "check.json").read_text())["checks"]}
    assert checks.keys() > {"DCPL, resumed", "fit and a map", *(method.__name__ for method in TRAINERS)}
    assert checks["DCPL, with the encoder clip"]["relative_errors"].keys() == {"logits", "gradients"}
    assert "ZeroDivisionError" in checks["CoCoOp"]["traceback"]


def test_an_encoder_holds_its_features_in_one_tensor_for_a_graph(backbone, encoder):
    network = DomainEncoder(encoder, Clip.load(backbone, Precision.choose(use_cuda=False)), None, 32)
    images = torch.zeros(2, 3, 32, 32)
    network.hold(images)
    held = network(images)
    network.hold(images.normal_())
    assert network(images) is held
    assert torch.equal(held, network(images.clone()))


def test_without_a_network_the_weights_are_random(tmp_path, monkeypatch):
    import open_clip
    from tiny import CLIP_CONFIG

    def offline(*_, **__):
        raise DomainClipError("no network")

    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "ViT-B-16-quickgelu", CLIP_CONFIG)
    with monkeypatch.context() as patch:
        patch.setattr(Clip, "load", offline)
        settings = workload.provide_weights(tmp_path, {}, trainers=[], random=False)
    assert Clip.load("ViT-B/16", Precision.choose(), settings["MODEL.BACKBONE.WEIGHTS"]).embed_dim == 32


def test_without_a_network_prediction_is_timed_on_random_weights(tmp_path, monkeypatch):
    import open_clip
    from tiny import CLIP_CONFIG

    def offline(name, precision, weights="", *arguments, **named):
        require(weights, "no network")
        return load(name, precision, weights, *arguments, **named)

    load = Clip.load
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "ViT-B-16-quickgelu", CLIP_CONFIG)
    monkeypatch.setattr(Clip, "load", offline)
    monkeypatch.setenv("DOMAINCLIP_CACHE", str(tmp_path))
    figures = prediction.images_per_second(2, {}, data=None, random=False, with_baseline=True)
    assert figures["backbone"] == "ViT-B/16"
    assert min(figures["files"], figures["map"], figures["baseline"]) > 0


def test_there_are_names_for_a_thousand_classes():
    assert [len(set(workload.class_names(count))) for count in (11, 46, 1000)] == [11, 46, 1000]
