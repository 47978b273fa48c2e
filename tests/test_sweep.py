"""Every shipped grid, from its runs to its table or figure; and how a sweep meets failure."""

import csv
import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from tiny import CLIP_CONFIG, results, write_clip, write_images

from domainclip.commands import main, train
from domainclip.config import SHIPPED
from domainclip.experiments import workers
from domainclip.experiments.grid import read_grid
from domainclip.registry import DATASETS

GRIDS = sorted(str(path.relative_to(SHIPPED / "grids").with_suffix("")) for path in SHIPPED.glob("grids/**/*.yaml"))
WITH_FIGURES = [
    name for name in GRIDS if "figure" in name or name in ("baselines", "blend/fewshot", "otat/table1", "otat/table2")
]


@pytest.fixture(scope="module")
def swept(tmp_path_factory, encoder):
    """The output folder of one sweep over all grids, and what it printed."""
    folder, random = tmp_path_factory.mktemp("sweep"), np.random.default_rng(0)
    for name in ("ucm", "mlrsnet", "nwpu"):
        colours = {label: random.integers(0, 255, 3) for label in DATASETS.get(name).classes}
        write_images(folder / "data" / name, per_class=5 if name == "ucm" else 2, colours=colours)
    twelve = {tower: {**CLIP_CONFIG[tower], "layers": 12} for tower in ("vision_cfg", "text_cfg")}
    settings = {"MODEL.BACKBONE.NAME": write_clip(folder / "clip", **twelve), "TRAINER.DCPL.ENCODER_SIZE": 32}
    settings |= {"OPTIM.MAX_EPOCH": 1, "OPTIM.STEPS_PER_SHOT": 0, "DATALOADER.TRAIN_X.BATCH_SIZE": 16}
    settings |= {f"EPISODES.{key}": 2 for key in ("QUERIES", "TEST", "VAL", "PER_EPOCH")}
    flags = ["--datasets", "ucm", "--shots", "1", "--seeds", "1", "--encoder", encoder, "--workers", "2"]
    words = ["sweep", ",".join(GRIDS), *flags, *(str(word) for pair in settings.items() for word in pair)]
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}  # compiling UMAP takes longer than all the runs
    done = subprocess.run(
        [sys.executable, "-P", "-m", "domainclip", *words], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return folder / "output", done.stdout, words


@pytest.mark.parametrize("name", GRIDS)
def test_every_grid_runs_to_its_table_and_figure(name, swept):
    stem = swept[0] / "reports" / name.replace("/", "_")
    records = list(csv.DictReader(stem.with_suffix(".csv").read_text().splitlines()))
    measured = {record["method"] for record in records if record["status"] == "measured"}
    assert measured == {method.label for method in read_grid(name).methods} - {"DCPL (ViTAE)"}
    assert all("backbone local-dir:" in record["remark"] for record in records if record["status"] == "measured")
    assert all(stem.with_suffix(suffix).stat().st_size for suffix in (".md", ".tex"))
    assert stem.with_suffix(".pdf").exists() == (name in WITH_FIGURES)
    if name in WITH_FIGURES:
        assert np.asarray(Image.open(stem.with_suffix(".png"))).std() > 5


def test_a_run_is_done_once(swept, monkeypatch, capsys):
    output, printed, words = swept
    done = [line.split()[1] for line in printed.splitlines() if line.startswith("[")]
    assert len(done) == len(set(done)) == len(list(output.rglob("results.json")))
    monkeypatch.chdir(output.parent)
    main([*words, "--dry-run"])
    assert capsys.readouterr().out == f"# {len(done)} runs: {len(done)} finished, 0 to do\n"


def test_the_confusion_matrix_of_a_run(swept):
    run = swept[0] / "fewshot/ucm/shots_1/LinearProbe/vit_b16/seed1"
    main(["report", str(run)])
    assert np.asarray(Image.open(run / "confusion.png")).std() > 5


def test_the_whole_grids_share_runs_and_repeat_none(tmp_path):
    jobs = [entry.job for name in GRIDS for entry in read_grid(name).narrowed(seeds=[1]).entries("data", tmp_path)]
    sampled = [job for chain in workers.chains(jobs) for job in chain if job.cfg.DATASET.NUM_SHOTS in (5, 16)]
    trainings = [{**job.cfg, "OUTPUT_DIR": ""} for job in sampled if not job.model]
    assert len({json.dumps(settings) for settings in trainings}) == len(trainings)
    assert {DATASETS.get(job.cfg.DATASET.NAME).domain for job in sampled} == {"remote sensing", "medical"}


def test_a_dry_run_lists_commands_and_writes_nothing(tmp_path, capsys):
    narrow = ["--datasets", "ucm,aid", "--methods", "coop", "--shots", "1,4,32", "--seeds", "2"]
    main(["sweep", "otat/table1", *narrow, "--output-dir", str(tmp_path / "o; ut"), "--dry-run"])
    head, *commands = capsys.readouterr().out.splitlines()
    configs = [train.spec_of(train.parse(shlex.split(command)[2:])).configure() for command in commands]
    assert head == "# 6 runs: 0 finished, 6 to do"
    assert [cfg.OPTIM.MAX_EPOCH for cfg in configs] == [50, 100, 200] * 2
    assert str(tmp_path / "o; ut/fewshot/ucm/shots_1/CoOp/vit_b16_ep50/seed2") == configs[0].OUTPUT_DIR
    assert not any(tmp_path.iterdir())


FAULTY = """
import os
from domainclip.registry import TRAINERS
from domainclip.trainers.zeroshot import ZeroshotCLIP

@TRAINERS.register
class Dies(ZeroshotCLIP):
    def build(self):
        os._exit(9)

@TRAINERS.register
class Raises(ZeroshotCLIP):
    def build(self):
        raise KeyError("a bug")
"""


KILLS_THE_SWEEP = """
import os, signal, time
from domainclip.registry import TRAINERS
from domainclip.trainers.zeroshot import ZeroshotCLIP

@TRAINERS.register
class Orphan(ZeroshotCLIP):
    def build(self):
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(20)
        print("still running", flush=True)
        os._exit(0)
"""


def test_a_worker_ends_when_the_sweep_is_killed(tmp_path, data_root, backbone):
    done = sweep_with(KILLS_THE_SWEEP, ["Orphan"], tmp_path, data_root, backbone)
    assert done.returncode == -signal.SIGKILL
    assert "still running" not in done.stdout  # the output is read until every process has closed it


def sweep_with(extension, trainers, folder, data_root, backbone):
    (folder / "faulty.py").write_text(extension)
    rows = "\n".join(f"  {name}: {{trainer: {name}}}" for name in trainers)
    (folder / "mine.yaml").write_text(f"protocol: base2new\ndatasets: custom\nshots: 2\nseeds: 1\nmethods:\n{rows}")
    words = ["sweep", "mine.yaml", "--root", data_root, "MODEL.BACKBONE.NAME", backbone]
    command, environment = [sys.executable, "-P", "-m", "domainclip", *words], {"DOMAINCLIP_EXTENSIONS": "faulty.py"}
    return subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)


def test_failures_stop_nothing_else(tmp_path, data_root, backbone):
    done = sweep_with(FAULTY, ["Dies", "LinearProbe", "ZeroshotCLIP", "Raises"], tmp_path, data_root, backbone)
    assert (done.returncode, "5 of 8 runs failed" in done.stderr) == (1, True)
    for cause in ("process was killed", "cannot score other classes", "KeyError: 'a bug'", "Its training failed"):
        assert cause in done.stdout
    finished = sorted(
        (results(path.parent)["trainer"], results(path.parent)["classes"]) for path in tmp_path.rglob("results.json")
    )
    assert finished == [("LinearProbe", "base"), ("ZeroshotCLIP", "base"), ("ZeroshotCLIP", "new")]
    assert "missing" in (tmp_path / "output/reports/mine.md").read_text()


def test_gpus_count_among_the_visible_ones(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert workers.gpu_names(["all"]) == ["0", "1", "2"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,GPU-ab,7")
    assert workers.gpu_names(["1", "2"]) == ["GPU-ab", "7"]
    with pytest.raises(SystemExit, match="must be all, or some of 0,1,2"):
        main(["sweep", "dcpl/table5", "--gpus", "4"])


SBATCH = """#!/bin/bash
# Task 0 runs. Task 1 is lost without a trace, as one is that the scheduler kills.
cp "$1" submitted.sh
echo 7 > queue
export SLURM_JOB_ID=70 SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=0 SLURM_NTASKS=1 SLURM_PROCID=0
(bash submitted.sh; : > queue) &> task.log &
echo "Submitted batch job 7"
"""


def test_slurm_gets_one_array(tmp_path, data_root, backbone, monkeypatch, capsys):
    programs = {"sbatch": SBATCH, "srun": '#!/bin/bash\nshift 5\nexec "$@"\n', "squeue": "#!/bin/bash\ncat queue\n"}
    for name, text in programs.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    narrow = ["--root", str(data_root), "--datasets", "custom", "--methods", "CLIP", "--seeds", "1,2"]
    monkeypatch.setattr(workers, "_SECONDS_BETWEEN_POLLS", 0.2)
    slurm = ["--slurm", "--slurm-option", "partition=a"]
    with pytest.raises(SystemExit, match="2 of 4 runs failed"):
        main(["sweep", "dcpl/table1", *narrow, *slurm, "MODEL.BACKBONE.NAME", backbone])
    assert [path.parent.name for path in Path("output").rglob("results.json")] == ["seed1"] * 2
    assert "seed2: FAILED. Its Slurm task was ended" in capsys.readouterr().out
    submitted = Path("submitted.sh").read_text()
    assert all(f"#SBATCH --{option}" in submitted for option in ("array=0-1", "partition=a", "gpus-per-node=1"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["dcpl/table9"], "no config file dcpl/table9. Shipped in configs/grids: baselines, .*dcpl/figure3"),
        (["dcpl/table5", "--methods", "Cop"], "names 'Cop', which is no trainer, and the rows are: Baseline, "),
        (["dcpl/table5", "--datasets", "umc"], "no config file umc"),
        (["dcpl/table5", "OPTIM.RL", "1"], "no setting 'OPTIM.RL'"),
        (["dcpl/table5", "TRAINER.OTAT.XI", "1"], "No method of this sweep has"),
        (["dcpl/table5", "SEED", "1"], "set by the grid"),
        (["dcpl/table5", "--shots", "0"], "--shots must be at least 1"),
    ],
)
def test_a_wrong_sweep_fails_before_any_run(words, message, tmp_path):
    with pytest.raises(SystemExit, match=message):
        main(["sweep", *words, "--output-dir", str(tmp_path)])
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("like: otat/table3\nseed: 1", "A key of the grid is 'seed'"),
        ("like: otat/table3\nshots: [one]", "shots is one, but must be whole numbers"),
        ("like: otat/table3\nprotocol: transfer", "source is missing"),
        ("like: otat/table3\nmethods: [CoOp]", "methods must hold lines"),
        ("like: otat/table3\nmethods: {A: {trainer: Cop}}", "no trainer named 'Cop'"),
        ("like: grid.yaml", "form a circle"),
    ],
)
def test_a_wrong_grid_is_named(text, message, tmp_path):
    (tmp_path / "grid.yaml").write_text(text)
    with pytest.raises(SystemExit, match=rf"grid\.yaml: .*{message}"):
        main(["sweep", str(tmp_path / "grid.yaml"), "--dry-run"])
