"""Which encoder a name means, and where its weights are."""

from pathlib import Path

from domainclip.encoders import medsam, pretrained, rsmae
from domainclip.errors import require
from domainclip.registry import DATASETS

AUTO, PAPER, OWN = "auto", "paper", "clip"
OF_THE_PAPER = (*rsmae.FILES, "medsam")
_SHORT_NAMES = {"vit": "rsmae_vit", "vitae": "rsmae_vitae"}
_OF_DOMAIN = {"remote sensing": "rsmae_vit", "medical": "medsam"}


def encoder_name(asked: str, dataset: str, data_root: str, weights: str = "") -> str:
    """Resolve short names. `auto` is the paper's encoder if its file is there or given, and otherwise `clip`."""
    if asked not in (AUTO, PAPER):
        return _SHORT_NAMES.get(asked.lower(), asked)
    papers = _of_the_paper(dataset)
    return papers if papers and (asked == PAPER or weights or _file(papers, data_root).is_file()) else OWN


def substitution_note(name: str, dataset: str, data_root: str) -> str:
    """Say that `name` is not the paper's encoder for this data set, and how to get that. Otherwise empty."""
    if name in OF_THE_PAPER or not (papers := _of_the_paper(dataset)):
        return ""
    if papers in rsmae.FILES and not _file(papers, data_root).is_file():
        advice = f"download {rsmae.FILES[papers][1]} and save it as {_file(papers, data_root)}"
    else:
        advice = f"put LSDM={PAPER} before the script, or set the trainer's ENCODER to {PAPER}"
    return f"The domain encoder is {name}, not the paper's {papers}. To use the paper's, {advice}"


def find_weights(name: str, data_root: str, given: str = "") -> Path | None:
    """The encoder's file, or None if timm downloads it. A missing file that must be fetched by hand is an error."""
    require(
        name in (*OF_THE_PAPER, OWN) or pretrained.is_known(name),
        f"The encoder {name!r} is unknown. Give vit, vitae, medsam, dinov2, clip or the name of a timm model.",
    )
    if given:
        path = Path(given).expanduser()
        require(path.is_file(), f"ENCODER_WEIGHTS: there is no file {path}.")
        return path
    if name in rsmae.FILES:
        require(
            _file(name, data_root).is_file(),
            f"The weights of the encoder {name} must be downloaded by hand, and are missing.\n"
            f"  Download {rsmae.FILES[name][1]}\n"
            f"  and save it as {_file(name, data_root)}\n"
            "Or use the backbone's own image tower, which needs no file: put LSDM=clip before the script, as in\n"
            "  LSDM=clip bash scripts/dcpl/base2new_train.sh ucm 1\n"
            "or set the trainer's ENCODER to clip.",
        )
    return _file(name, data_root) if name in OF_THE_PAPER else None


def _of_the_paper(dataset: str) -> str:
    domains = {cls.__name__.lower(): cls.domain for cls in DATASETS}
    return _OF_DOMAIN.get(domains.get(dataset.lower(), ""), "")


def _file(name: str, data_root: str) -> Path:
    file = rsmae.FILES[name][0] if name in rsmae.FILES else medsam.FILE
    return Path(data_root).expanduser().absolute() / "weights" / file
