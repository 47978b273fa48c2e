import runpy
from pathlib import Path

import pytest
from yacs.config import CfgNode

from domainclip.config import SHIPPED, build_config, declared, defaults, flatten, read_config_file, set_default
from domainclip.engine.optimizer import learning_rate
from domainclip.errors import DomainClipError
from domainclip.registry import TRAINERS


def config(**values):
    return build_config([("test", {"TRAINER.NAME": "CoOp", **values})])


def from_text(tmp_path, content):
    (tmp_path / "own.yaml").write_bytes(content)
    return build_config([read_config_file(str(tmp_path / "own.yaml"), "trainers"), ("", {"TRAINER.NAME": "CoOp"})])


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("trainers/*/*.yaml")), ids=lambda path: path.stem)
def test_shipped_configs_load_by_name(path):
    layer = read_config_file(f"configs/trainers/{path.parent.name}/{path.name}", "trainers")
    assert layer[1] == read_config_file(f"{path.parent.name}/{path.stem}", "trainers")[1]
    assert build_config([layer, ("", {"TRAINER.NAME": path.parent.name})]).INPUT.INTERPOLATION == "bicubic"
    hosts = CfgNode()  # Dassl reads the file with yacs, which takes no 300 for 300.0
    for key, value in defaults().items():
        set_default(hosts, key, value)
    hosts.merge_from_file(path)


def test_the_page_of_settings_is_what_the_declarations_give():
    checkout = Path(__file__).parents[1]
    page = runpy.run_path(str(checkout / "tools/settings_page.py"))["page"]()
    assert page == (checkout / "docs/settings.md").read_text(encoding="utf-8")


def test_every_shipped_setting_has_help_and_allows_its_default():
    for key, setting in declared().items():
        setting.check(key, setting.default)
        assert setting.help.endswith("."), key


def test_the_schedule_is_dassls():
    options = build_config(
        [read_config_file(TRAINERS.get("MaPLe").recipe, "trainers"), ("", {"TRAINER.NAME": "maple"})]
    )
    rates = [learning_rate(options.OPTIM, 3 * epoch + 2, 3, 15) for epoch in range(5)]
    assert rates == pytest.approx([1e-5, 0.0035, 0.0031658, 0.0022908, 0.0012092], rel=1e-4)


def test_values_are_read_by_the_type_of_their_key():
    given = {"OPTIM.LR": "1", "TRAINER.COOP.CSC": "true", "TRAINER.COOP.CTX_INIT": "1", "OPTIM.STEPSIZE": "[2, 4]"}
    values = flatten(config(**given, **{"INPUT.TRANSFORMS": "[random_flip]"}))
    assert [values[key] for key in (*given, "INPUT.TRANSFORMS")] == [1.0, True, "1", (2, 4), ("random_flip",)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_in_coops_style_as_windows_saves_it(tmp_path, encoding):
    text = 'INPUT:\r\n  SIZE: (224, 224)\r\nOPTIM:\r\n  LR: 1e-5\r\nTRAINER:\r\n  COOP:\r\n    PREC: "fp16"'
    cfg = from_text(tmp_path, text.encode(encoding))
    assert (cfg.INPUT.SIZE, cfg.OPTIM.LR, cfg.TRAINER.COOP.PREC) == ((224, 224), 1e-5, "fp16")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            b"OPTIM:\n  MAX_EPOCHS: 5",
            r"own\.yaml: there is no setting 'OPTIM\.MAX_EPOCHS'\. Did you mean OPTIM\.MAX_EPOCH",
        ),
        (b"OPTIM:\n  LR: 0,002", r"own\.yaml: OPTIM\.LR is '0,002', but must be a number"),
        (b"OPTIM:\n  LR: .nan", "must be a number"),
        (b"OPTIM:\n  LR: 1\nOPTIM:\n  NAME: sgd", "OPTIM is given twice"),
        (b"OPTIM:\n\tLR: 1", "not valid YAML"),
        (b"", "must hold lines"),
        (b"OPTIM\xc2\xa0:\n  LR: 1", r"OPTIM\\xa0"),
        (b"- a list", "must hold lines"),
        (b"SEED: -1", "must be at least 0"),
        (b"OPTIM:\n  NAME: sdg", "must be one of: sgd"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, content, message):
    with pytest.raises(DomainClipError, match=message):
        from_text(tmp_path, content)


@pytest.mark.parametrize(
    ("flags", "overrides", "message"),
    [
        (["--trainer", "Cop"], {}, "no trainer named 'Cop'. Known: .*CoCoOp, CoOp, DCPL"),
        ([], {"DATASET.NAME": "UMC"}, "no data set named 'UMC'. Known: AID, .*UCM"),
        (["--dataset-config-file", "umc"], {}, "Shipped in configs/datasets: aid, .*ucm"),
        ([], {"TRAINER.COOP.NCTX": 2}, "Did you mean TRAINER.COOP.N_CTX"),
        ([], {"TRAINER.MAPLE.N_CTX": 2}, "would have no effect on the trainer CoOp"),
        ([], {"TRAINER.COOP.PREC": "fp8"}, "TRAINER.COOP.PREC is 'fp8'"),
        ([], {"INPUT.SIZE": "(224, 224)"}, r"INPUT.SIZE is \(224, 224\), but the backbone .* takes \(32, 32\)"),
        ([], {"INPUT.TRANSFORMS": "[cutout]"}, "INPUT.TRANSFORMS is 'cutout'"),
        ([], {"TEST.SPLIT": "val", "DATASET.SPLIT": "(0.5, 0, 0.5)"}, "TEST.SPLIT is val, which has no images"),
        (["SEED", "1", "--backbone", "Tiny"], {}, "'Tiny' is unknown"),
        (["SEED"], {}, "KEY VALUE pairs"),
        (["--load-epoch", 3], {}, "goes with --model-dir"),
    ],
)
def test_a_bad_command_names_the_cause(flags, overrides, message, train, tmp_path):
    with pytest.raises(SystemExit, match=message):
        train("CoOp", tmp_path, *flags, **overrides)
