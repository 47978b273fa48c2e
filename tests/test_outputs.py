"""Outputs replace only what domainclip wrote and nobody has changed, and a failure to write is a plain message."""

import os
import resource
import signal
import stat
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from domainclip import files
from domainclip.commands import main
from domainclip.errors import DomainClipError


@given(st.lists(st.tuples(st.sampled_from(["we", "user"]), st.sampled_from("abc")), max_size=8))
def test_no_content_of_a_users_is_ever_lost(tmp_path_factory, writes):
    path, ours = tmp_path_factory.mktemp("out") / "file.txt", None
    for writer, text in writes:
        present = path.read_text() if path.exists() else None
        if writer == "user":
            path.write_text(text)
        elif present in (None, ours, text):
            files.write_text(path, ours := text)
        else:
            with pytest.raises(DomainClipError, match="so it is not replaced"):
                files.write_text(path, text)
            text = present
        assert path.read_text() == text


def test_predict_keeps_a_table_that_was_corrected(train, data_root, tmp_path):
    command = ["predict", str(train("Blend", tmp_path / "run")), str(data_root / "custom/sand")]
    main([*command, "--out", str(out := tmp_path / "out.csv")])
    out.write_text(corrected := out.read_text().replace(",sand,", ",beach,"))
    with pytest.raises(SystemExit, match=r"out\.csv has been changed since domainclip wrote it"):
        main([*command, "--out", str(out)])
    assert out.read_text() == corrected


@pytest.mark.parametrize("name", ["predictions.csv", "results.json", "run.json", "model.safetensors", "resume.pt"])
@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_train_keeps_a_foreign_file_and_says_so_before_it_trains(name, flags, train, tmp_path, monkeypatch):
    (tmp_path / name).write_text("mine")
    monkeypatch.delattr("domainclip.engine.learner.Learner.step")
    with pytest.raises(SystemExit, match=r"not a file that domainclip recorded|no readable run\.json"):
        train("CoOp", tmp_path, *flags)
    assert (tmp_path / name).read_text() == "mine"


def test_report_keeps_a_users_paper(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("paper.yaml").write_text("like: dcpl/table5")
    Path("paper.tex").write_text("my paper")
    with pytest.raises(SystemExit, match=r"paper\.tex is not a file that domainclip recorded"):
        main(["report", "paper.yaml", "--out", "."])
    assert Path("paper.tex").read_text() == "my paper"


def test_colleagues_can_read_models_and_the_cache(train, tmp_path, monkeypatch):
    monkeypatch.setenv("DOMAINCLIP_CACHE", str(tmp_path / "cache"))
    mask = os.umask(0o022)
    try:
        train("Blend", tmp_path / "run")
    finally:
        os.umask(mask)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*") if path.is_file()}
    assert modes["model.safetensors"] == 0o644
    assert all(mode & stat.S_IROTH for mode in modes.values())


@pytest.mark.parametrize(
    ("limit", "settings", "file"),
    [
        (1_000, {}, "run.json"),
        (5_000, {"TRAIN.RESUME_SECONDS": 0, "TRAINER.COOP.N_CTX": 64}, "resume.pt"),
        (5_000, {"OPTIM.MAX_EPOCH": 30}, "tfevents"),
        (5_000, {}, "model.safetensors"),
    ],
)
def test_a_full_disk_gives_a_message_and_the_run_goes_on_later(limit, settings, file, train, tmp_path, capsys):
    before, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    train("CoOp", tmp_path / "imports everything")
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        with pytest.raises(SystemExit, match=rf"Cannot write .*{file}.*: File too large"):
            train("CoOp", tmp_path / "run", **settings)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)
    assert (train("CoOp", tmp_path / "run", **settings) / "results.json").exists()
