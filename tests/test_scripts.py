"""The shell scripts, and the installed package outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tiny import results, write_images

from domainclip.commands import main
from domainclip.commands import script as experiment
from domainclip.engine import launch
from domainclip.registry import DATASETS

CHECKOUT = Path(__file__).parents[1]


@pytest.fixture
def script(tmp_path, data_root, backbone, encoder, monkeypatch):
    """Runs a script, but its Python command in this process, which has already imported torch."""
    recorder = tmp_path / "python"
    recorder.write_text(f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv[3:]))\n")
    recorder.chmod(0o755)
    monkeypatch.chdir(tmp_path)

    def run(name, *words, **variables):
        paths = {"PYTHON": str(recorder), "DATA": str(data_root), "OUTPUT": str(tmp_path / "out put")}
        tiny = ["MODEL.BACKBONE.NAME", backbone, "OPTIM.MAX_EPOCH", "1", "DATALOADER.NUM_WORKERS", "0"]
        folders, real = [], launch.launch
        with monkeypatch.context() as patch:
            for variable, value in (paths | {"LSDM": encoder} | variables).items():
                patch.setenv(variable, value)
            patch.setattr(launch, "launch", lambda spec: folders.append(real(spec).folder.path))
            module, *arguments = json.loads(
                subprocess.check_output(["bash", CHECKOUT / "scripts" / name, *words, *tiny])
            )
            {"domainclip": main, "domainclip.commands.script": experiment.main}[module](arguments)
        return folders

    return run


@pytest.mark.parametrize("method", ["dcpl", "maple", "coop", "cocoop", "otat"])
def test_base_to_novel(method, script, tmp_path):
    (trained,) = script(f"{method}/base2new_train.sh", "custom", "0", "DATASET.NUM_SHOTS", "2")
    (tested,) = script(f"{method}/base2new_test.sh", "custom", "0", SHOTS="2")
    assert [results(folder)["classes"] for folder in (trained, tested)] == ["base", "new"]
    assert trained.parents[2] == tmp_path / "out put/base2new/train_base/custom/shots_2"
    assert str(tested) == str(trained).replace("train_base", "test_new")
    assert (trained.parts[-3].lower(), trained.name) == (method, "seed0")
    assert ("encoder" in trained.parent.name) == (method == "dcpl")


def test_cross_dataset(script, tmp_path):
    (trained,) = script("maple/xd_train.sh", "custom", "1", SHOTS="1")
    (tested,) = script("maple/xd_test.sh", "custom", "1", "custom", SHOTS="1")
    assert trained == tmp_path / "out put/custom/MaPLe/vit_b16_c2_ep5_batch4_2ctx_1shots/seed1"
    assert tested == tmp_path / "out put/evaluation/MaPLe/vit_b16_c2_ep5_batch4_2ctx_1shots/custom/from_custom/seed1"
    assert results(tested)["accuracy"] == results(trained)["accuracy"]


def test_few_shot_and_transfer_share_a_run(script, tmp_path):
    target = write_images(tmp_path / "target", per_class=10, colours={"day": (200, 200, 0), "night": (0, 0, 30)})
    (tmp_path / "times.yaml").write_text(f"DATASET:\n  NAME: Custom\n  PATH: {target}")
    (trained,) = script("otat/fewshot.sh", "custom", "5", "1")
    source, tested = script("otat/transfer.sh", "custom", "times.yaml", "5", "1")
    assert source == trained
    assert results(trained)["shots"] == results(tested)["shots"] == {"asked": 5, "least": 4, "most": 4, "images": 24}
    assert (list(results(tested)["per_class_accuracy"]), results(tested)["total"]) == (["day", "night"], 10)


def test_quickstart_compares_three_methods_with_zero_shot(script, capfd):
    script("quickstart.sh", "custom", SHOTS="2")
    printed = capfd.readouterr()
    for name in ("Zero-shot CLIP", "DCPL", "OTAT", "Blend"):
        assert re.search(rf"^{name}.* [\d.]+$", printed.out, re.MULTILINE)
    assert "What to try next" in printed.err


def test_a_sweep_knows_the_run_of_a_script(script, capsys):
    script("dcpl/base2new_train.sh", "custom", "1", SHOTS="2")
    script("dcpl/table1.sh", "--datasets", "custom", "--methods", "DCPL", "--seeds", "1", "--shots", "2", "--dry-run")
    assert "2 runs: 1 finished, 1 to do" in capsys.readouterr().out


@pytest.fixture
def aerial(script, tmp_path):
    """Runs a DCPL script on a remote-sensing data set."""
    classes = DATASETS.get("RSSCN7").classes
    write_images(tmp_path / "data/rsscn7", 4, {name: (30 * number, 90, 0) for number, name in enumerate(classes)})
    return lambda name, lsdm="": script(f"dcpl/{name}.sh", "rsscn7", "1", SHOTS="1", DATA="data", LSDM=lsdm)[0]


def test_without_the_papers_weights_the_backbone_stands_in_and_says_so(aerial, tmp_path, capsys):
    trained = aerial("base2new_train")
    start, result = capsys.readouterr().out.split("=> result")
    for text in (start, result):
        assert "is clip, not the paper's rsmae_vit" in text
        assert str(tmp_path / "data/weights/vit-b-checkpoint-1599.pth") in text
    assert (trained.parent.name.endswith("_clip"), results(trained)["encoder"]) == (True, "clip")
    with pytest.raises(SystemExit, match="must be downloaded by hand"):
        aerial("base2new_train", "vit")


def test_the_test_script_finds_the_trained_model(aerial, encoder, tmp_path, capsys):
    aerial("base2new_train", encoder)
    assert results(aerial("base2new_test"))["encoder"] == encoder
    aerial("base2new_train")
    assert results(aerial("base2new_test"))["encoder"] == "clip"
    assert "several encoders" in capsys.readouterr().out
    (tmp_path / "data/weights").mkdir()
    (tmp_path / "data/weights/vit-b-checkpoint-1599.pth").touch()
    with pytest.raises(SystemExit, match=r"several encoders: clip, local-dir:.*LSDM="):
        aerial("base2new_test")


def test_every_grid_of_the_papers_has_its_script():
    grids = [f"{path.parent.name}/{path.stem}" for path in CHECKOUT.glob("configs/grids/[do]*/*.yaml")]
    assert len(grids) == 19
    assert all(f'sweep {grid} "$@"' in (CHECKOUT / f"scripts/{grid}.sh").read_text() for grid in grids)


def test_a_script_without_its_arguments_says_how_it_is_used():
    done = subprocess.run(["bash", CHECKOUT / "scripts/otat/fewshot.sh", "ucm"], capture_output=True, text=True)
    assert (done.returncode, "DATASET SHOTS SEED" in done.stderr) == (2, True)


def test_help_needs_no_torch():
    program = "import sys; sys.modules['torch'] = None; from domainclip.commands import main; main(['train', '--help'])"
    assert "--load-epoch" in subprocess.check_output([sys.executable, "-P", "-c", program], text=True)


def test_a_wheel_trains_outside_the_checkout(arguments, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("src", "trainers", "datasets", "configs"):
        shutil.copytree(CHECKOUT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, source)
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--quiet"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, "--target", site, source], check=True)
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"bin", "domainclip"}
    shipped = [
        {path.relative_to(top) for path in top.glob("configs/**/*.yaml")} for top in (source, site / "domainclip")
    ]
    assert shipped[0] == shipped[1]
    command = [site / "bin/domainclip", "train", *arguments("DCPL", tmp_path / "run")]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
    assert results(tmp_path / "run")["trainer"] == "DCPL"


def test_a_command_ends_with_its_own_last_line(tmp_path):
    command = [sys.executable, "-P", "-m", "domainclip", "predict", tmp_path / "absent", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1
    assert re.fullmatch(r"error: .*absent.*\n", done.stderr)
