"""Write docs/settings.md from the declarations of the settings."""

from collections.abc import Mapping
from pathlib import Path

from domainclip.engine.trainer import PRECISION
from domainclip.registry import TRAINERS
from domainclip.setting import Role, Setting
from domainclip.settings import SECTIONS

HEAD = f"""# Settings

Give a setting as `KEY VALUE` after `fit`, `train`, `sweep`, `bench` or a script, and as `--set KEY VALUE` to `predict`,
`evaluate`, `explain` and `export`. It can also stand in a YAML file, or in the `settings` argument of a Python
function. Keys that Dassl has keep their meaning there. A method's recipe in `configs/trainers` overrides some of the
defaults below. `python tools/settings_page.py` writes this page from the declarations in the code.

A setting changes the result unless the last column says otherwise. A run may be continued with another *location*,
because files are compared by their content, and with other values for the keys of its *execution*.

Every trainer also has the key `TRAINER.<NAME>.PREC`, the [precision](training.md#precision-and-gpus) of the frozen
layers: {", ".join(f"`{choice}`" for choice in PRECISION.choices)}."""
ROLES = {Role.LOCATION: "location", Role.EXECUTION: "execution"}


def table(title: str, settings: Mapping[str, Setting], remark: str = "") -> str:
    lines = ["| Key | Default | Meaning | Role |", "|---|---|---|---|"]
    for key, setting in settings.items():
        default = "" if setting.default in ("", ()) else f"`{setting.default}`"
        allowed = ", ".join(f"`{choice}`" for choice in setting.choices) or setting.bounds
        meaning = [setting.help, allowed and f"Values: {allowed}.", "May change at test time." * setting.free_at_test]
        lines.append(f"| `{key}` | {default} | {' '.join(filter(None, meaning))} | {ROLES.get(setting.role, '')} |")
    return "\n\n".join(filter(None, [f"## {title}", remark, "\n".join(lines)]))


def page() -> str:
    sections = [table(title, settings) for title, settings in SECTIONS.items()]
    for trainer in TRAINERS:
        if own := vars(trainer).get("defaults"):
            bases = [base.__name__ for base in trainer.__mro__[1:] if vars(base).get("defaults")]
            also = f" It also reads those of {' and '.join(bases)}." if bases else ""
            sections.append(table(trainer.__name__, own, f"The keys under `TRAINER.{trainer.__name__.upper()}`.{also}"))
    return "\n\n".join([HEAD, *sections]) + "\n"


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/settings.md").write_text(page(), encoding="utf-8")
