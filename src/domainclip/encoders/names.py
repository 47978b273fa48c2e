"""Which encoder a name means. The shell scripts ask too, so this module does without torch."""

import sys

from domainclip.config import read_config_file
from domainclip.errors import DomainClipError
from domainclip.registry import DATASETS

_SHORT_NAMES = {"vit": "rsmae_vit", "vitae": "rsmae_vitae"}
_OF_DOMAIN = {"remote sensing": "rsmae_vit", "medical": "medsam"}


def encoder_name(asked: str, dataset: str) -> str:
    """ "auto" is the paper's encoder for the data set's domain, and DINOv2 where the paper has none."""
    if asked != "auto":
        return _SHORT_NAMES.get(asked.lower(), asked)
    domains = {cls.__name__.lower(): cls.domain for cls in DATASETS}
    return _OF_DOMAIN.get(domains.get(dataset.lower(), ""), "dinov2")


if __name__ == "__main__":
    try:
        _, dataset_settings = read_config_file(sys.argv[2], "datasets")
        print(encoder_name(sys.argv[1], dataset_settings.get("DATASET.NAME", "")))
    except DomainClipError as error:
        sys.exit(f"error: {error}")
