"""The plugin in the real Dassl, through the train.py of a real MaPLe checkout. docs/dassl.md says how to run these."""

import json
import os
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path

import open_clip
import pytest
import torch
from tiny import COLOURS, assert_same_run, results, write_examples, write_images

from domainclip.commands import main
from domainclip.config import SHIPPED, build_config, read_config_file
from domainclip.engine.optimizer import learning_rate
from domainclip.registry import TRAINERS

TOOLBOX = Path(os.environ.get("DOMAINCLIP_TEST_MAPLE", "")).absolute()
pytestmark = [
    pytest.mark.skipif(not find_spec("dassl"), reason="Dassl cannot be imported: put its checkout on PYTHONPATH"),
    pytest.mark.skipif(not (TOOLBOX / "train.py").is_file(), reason="DOMAINCLIP_TEST_MAPLE names no MaPLe checkout"),
]
MAPLE_CONFIG = TOOLBOX / "configs/trainers/MaPLe/vit_b16_c2_ep5_batch4_2ctx.yaml"


@pytest.fixture
def host(tmp_path):
    """Runs the checkout's train.py with the documented lines added, and returns what it printed."""

    def run(arguments, extra="", fails=False, **variables):
        lines = ["extend_cfg(cfg)", "from domainclip import dassl_plugin", "dassl_plugin.register(cfg)", extra]
        added = "".join(f"    {line}\n" for line in lines)
        (tmp_path / "train.py").write_text((TOOLBOX / "train.py").read_text().replace("    extend_cfg(cfg)\n", added))
        path = os.pathsep.join([str(TOOLBOX), os.environ.get("PYTHONPATH", "")])
        command = [sys.executable, "-B", tmp_path / "train.py", *map(str, arguments)]
        done = subprocess.run(
            command, env=os.environ | {"PYTHONPATH": path} | variables, capture_output=True, text=True
        )
        assert bool(done.returncode) == fails, done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture
def host_arguments(arguments):
    def build(trainer, folder, *flags, recipe=None, **overrides):
        files = ["--dataset-config-file", SHIPPED / "datasets/custom.yaml"]
        files += ["--config-file", SHIPPED / f"trainers/{recipe or TRAINERS.get(trainer).recipe}.yaml"]
        return arguments(trainer, folder, *files, *flags, **overrides)

    return build


@pytest.fixture(scope="module")
def mended(tmp_path_factory):
    """The lines that mend Dassl, and that give the host's trainers the hub's copy of OpenAI's weights."""
    weights = tmp_path_factory.mktemp("openai") / "ViT-B-16.pt"
    if hasattr(torch.jit, "load"):
        torch.save(open_clip.create_model("ViT-B-16-quickgelu", "openai").half().state_dict(), weights)
    else:  # the plugin needs only to recognise OpenAI's download
        with zipfile.ZipFile(weights, "w") as archive:
            archive.writestr("ViT-B-16/constants.pkl", "")
    return f"dassl_plugin.mend_dassl(); import clip; clip.clip._download = lambda url: {str(weights)!r}"


@pytest.mark.parametrize(("name", "seed"), [("DCPL", 0), ("OTAT", 2), ("PromptSRC", 1)])
def test_both_hosts_give_the_same_run_also_after_a_kill(name, seed, host, host_arguments, train, tmp_path):
    base = {"DATASET.SUBSAMPLE_CLASSES": "base", "DATASET.NUM_SHOTS": 4, "TRAIN.RESUME_SECONDS": 0.0}
    ours, theirs = train(name, tmp_path / "ours", "--seed", seed, **base), tmp_path / "theirs"
    kill = "R = dassl_plugin.Run; f = R.step; R.step = lambda r, b: f(r, b) if r.learner.steps_done < 4 else 1 / 0"
    host(host_arguments(name, theirs, "--seed", seed, **base), kill, fails=True)
    printed = host(host_arguments(name, theirs, "--seed", seed, **base))
    assert "Resuming after step 4 of 9" in printed
    assert f"* accuracy: {results(ours)['accuracy']:.1f}%" in printed
    assert_same_run(ours, theirs)

    flags, new = ("--seed", seed, "--eval-only", "--load-epoch", 3, "--model-dir"), {"DATASET.SUBSAMPLE_CLASSES": "new"}
    train(name, tmp_path / "ours_new", *flags, theirs, **new)
    host(host_arguments(name, tmp_path / "theirs_new", *flags, ours, **new))
    assert (tmp_path / "ours_new/predictions.csv").read_text() == (tmp_path / "theirs_new/predictions.csv").read_text()


def test_a_model_is_tested_with_the_encoder_of_its_training(host, host_arguments, train, encoder, tmp_path):
    trained, left_open = train("DCPL", tmp_path / "trained"), {"TRAINER.DCPL.ENCODER": "auto"}
    host(host_arguments("DCPL", tmp_path / "tested", "--eval-only", "--model-dir", trained, **left_open))
    assert results(tmp_path / "tested")["encoder"] == encoder
    assert (tmp_path / "tested/predictions.csv").read_text() == (trained / "predictions.csv").read_text()


def test_ours_are_dassls_classes_and_the_hosts_names_are_left_alone(host, host_arguments, tmp_path):
    check = (
        "import dassl.engine as e, dassl.data.datasets as d; t = e.TRAINER_REGISTRY.get; "
        "assert issubclass(t('DCPL'), e.TrainerX) and issubclass(d.DATASET_REGISTRY.get('UCM'), d.DatasetBase); "
        "assert t('MaPLe') is trainers.maple.MaPLe and cfg.TRAINER.MAPLE.PREC == 'fp16' and cfg.SEED == -1"
    )
    printed = host(host_arguments("DCPL", tmp_path, **{"DATALOADER.K_TRANSFORMS": 2}), check, fails=True)
    assert "DCPL does not support these settings: DATALOADER.K_TRANSFORMS" in printed


def test_an_extension_trains_on_a_data_set_of_the_host(host, host_arguments, tmp_path):
    write_images(tmp_path / "dtd/images")
    data = {"DATASET.NAME": "DescribableTextures"}
    arguments = host_arguments("GatedPrompt", tmp_path / "run", "--root", tmp_path, recipe="CoOp/vit_b16_ep50", **data)
    host(arguments, DOMAINCLIP_EXTENSIONS=str(write_examples(tmp_path)[0]))
    assert list(results(tmp_path / "run")["per_class_accuracy"]) == list(COLOURS)


def test_a_run_of_format_1_on_a_data_set_of_the_host_is_still_its_own(host, host_arguments, tmp_path):
    write_images(tmp_path / "dtd/images")
    arguments = host_arguments("Blend", tmp_path / "run", "--root", tmp_path, **{"DATASET.NAME": "DescribableTextures"})
    show = "f = dassl_plugin._format_1_fingerprint; dassl_plugin._format_1_fingerprint = lambda s: print('was', f(s))"
    former = host(arguments, show).partition("\nwas ")[2].split()[0]
    identity = json.loads((file := tmp_path / "run/run.json").read_text())["identity"]
    file.write_text(json.dumps({"format": 1, "identity": identity | {"the data's fingerprint": former}}))
    assert "Training has already finished" in host(arguments)


def test_the_hosts_maple_trains_on_our_data_and_we_read_its_checkpoint(host, mended, tmp_path):
    write_images(tmp_path / "custom", per_class=4, colours={name: COLOURS[name] for name in ("sand", "snow")})
    common = ["--root", tmp_path, "--seed", 1, "--trainer", "MaPLe", "--config-file", MAPLE_CONFIG]
    overrides = ["DATASET.NAME", "Custom", "DATASET.NUM_SHOTS", 1, "OPTIM.MAX_EPOCH", 1, "DATALOADER.NUM_WORKERS", 0]
    training = [*common, "--output-dir", tmp_path / "theirs", *overrides, "TEST.NO_TEST", True]
    loads_clip = "vars(torch.jit).setdefault('load', dassl_plugin._openais_clip); " + mended.partition("; ")[2]
    assert "TypeError" in host(training, loads_clip, fails=True)
    host(training, mended)

    evaluation = [*common, "--eval-only", "--model-dir", tmp_path / "theirs", "--load-epoch", 1, "--output-dir"]
    show = (
        "; e = trainers.maple.CustomCLIP; f = e.forward; "
        "e.forward = lambda *a: print('p', (y := f(*a)).float().softmax(1).amax(1).tolist()) or y"
    )
    printed = host([*evaluation, tmp_path / "theirs_test", *overrides], mended + show)
    main(["train", *map(str, [*evaluation, tmp_path / "ours", *overrides, "TRAINER.MAPLE.PREC", "fp32"])])
    theirs = json.loads(printed.partition("\np ")[2].splitlines()[0])
    ours = [float(row.split(",")[3]) for row in (tmp_path / "ours/predictions.csv").read_text().splitlines()[1:]]
    assert ours == pytest.approx(theirs, abs=0.02)  # the host computes in float16


def test_the_hosts_zero_shot_trainer_takes_our_data(host, mended, tmp_path):
    write_images(tmp_path / "custom", per_class=4, colours={name: COLOURS[name] for name in ("green", "snow")})
    flags = ["--root", tmp_path, "--trainer", "ZeroshotCLIP", "--config-file", MAPLE_CONFIG, "--eval-only"]
    assert "* total: 2" in host([*flags, "--output-dir", tmp_path / "out", "DATASET.NAME", "Custom"], mended)


@pytest.mark.parametrize("scheduler", ["cosine", "single_step", "multi_step"])
@pytest.mark.parametrize("warmup", [(0, "linear"), (1, "constant"), (3, "linear")])
def test_mended_dassl_resumes_on_our_schedule(scheduler, warmup, tmp_path):
    from dassl.config import get_cfg_default
    from dassl.optim import build_lr_scheduler, build_optimizer
    from dassl.utils import resume_from_checkpoint, save_checkpoint

    from domainclip.dassl_plugin import mend_dassl

    mend_dassl()
    options, model = get_cfg_default().OPTIM, torch.nn.Linear(1, 1)
    options.update(MIN_LR=0.0, RESTART_AT=0.0)  # these two are ours
    options.update(LR_SCHEDULER=scheduler, STEPSIZE=(2, 3), WARMUP_EPOCH=warmup[0], WARMUP_TYPE=warmup[1])
    for epoch in range(options.MAX_EPOCH):
        optimizer = build_optimizer(model, options)
        schedule = build_lr_scheduler(optimizer, options)
        if epoch:
            resume_from_checkpoint(tmp_path, model, optimizer, schedule)
        assert optimizer.param_groups[0]["lr"] == pytest.approx(learning_rate(options, epoch, 1, options.MAX_EPOCH))
        optimizer.step()
        schedule.step()
        state = {"epoch": epoch + 1, "optimizer": optimizer.state_dict()}
        # Every other checkpoint is as unmended Dassl wrote it, with the scheduler object inside.
        saved = torch.optim.lr_scheduler.LRScheduler.state_dict(schedule) if epoch % 2 else schedule.state_dict()
        save_checkpoint({**state, "state_dict": model.state_dict(), "scheduler": saved}, tmp_path)


def test_the_toolboxs_vit_configs_load_unchanged():
    files = [path for name in ("CoOp", "CoCoOp", "MaPLe") for path in TOOLBOX.glob(f"configs/trainers/{name}/vit*")]
    assert len(files) > 10
    for path in files:
        cfg = build_config([read_config_file(str(path), "trainers"), ("", {"TRAINER.NAME": path.parent.name})])
        assert (cfg.OPTIM.NAME, cfg.OPTIM.WARMUP_CONS_LR, cfg.INPUT.SIZE) == ("sgd", 1e-5, (224, 224))
