import json

from domainclip.benchmark import workload
from domainclip.clip import Clip
from domainclip.commands import bench, main
from domainclip.errors import DomainClipError
from domainclip.precision import Precision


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


def test_there_are_names_for_a_thousand_classes():
    assert [len(set(workload.class_names(count))) for count in (11, 46, 1000)] == [11, 46, 1000]
