"""The examples of docs/extending.md, as a user would run them."""

import sys

import pytest
from tiny import results, values, write_examples, write_images

from domainclip.commands import main


def test_the_examples_are_short(tmp_path):
    trainer, dataset = (len(path.read_text().splitlines()) for path in write_examples(tmp_path))
    assert trainer <= 40
    assert dataset <= 15


def test_the_examples_train_and_load_only_when_named(train, forget, tmp_path, monkeypatch):
    trainer, dataset = write_examples(tmp_path)
    write_images(tmp_path / "crops", colours={"vine": (90, 0, 90), "maize": (200, 200, 0), "rice": (0, 200, 0)})
    monkeypatch.setenv("DOMAINCLIP_EXTENSIONS", f"{trainer}, {dataset}")
    own = {"DATASET.NAME": "Crops", "TRAINER.GATEDPROMPT.N_CTX": 3}
    trained = train("GatedPrompt", tmp_path / "run", "--root", tmp_path, **own)
    assert list(results(trained)["per_class_accuracy"]) == ["maize", "rice", "vine"]
    assert values(trained)["ctx"].shape == (3, 16)
    assert values(trained)["gate"] != 0

    forget()
    monkeypatch.syspath_prepend(tmp_path)
    evaluate = ["train", "--eval-only", "--model-dir", str(trained), "--output-dir", str(tmp_path / "test")]
    with pytest.raises(SystemExit, match=r"no trainer named 'GatedPrompt'.*DOMAINCLIP_EXTENSIONS"):
        main(evaluate)
    assert "gated_prompt" not in sys.modules
    monkeypatch.setenv("DOMAINCLIP_EXTENSIONS", "gated_prompt,crops")
    main(evaluate)
    assert (tmp_path / "test/predictions.csv").read_text() == (trained / "predictions.csv").read_text()


@pytest.mark.parametrize(
    ("file", "message"),
    [("missing.py", "cannot be imported"), ("json.py", "Rename the file"), ("clash.py", "trainer named CoOp")],
)
def test_a_bad_extension_names_the_cause(file, message, train, forget, tmp_path, monkeypatch):
    (tmp_path / "clash.py").write_text("from domainclip.registry import TRAINERS\n@TRAINERS.register\nclass CoOp: pass")
    monkeypatch.setenv("DOMAINCLIP_EXTENSIONS", str(tmp_path / file))
    with pytest.raises(SystemExit, match=message):
        train("CoOp", tmp_path)
