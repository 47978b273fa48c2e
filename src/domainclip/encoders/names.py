"""Which encoder a name means."""

from domainclip.registry import DATASETS

_SHORT_NAMES = {"vit": "rsmae_vit", "vitae": "rsmae_vitae"}
_OF_DOMAIN = {"remote sensing": "rsmae_vit", "medical": "medsam"}


def encoder_name(asked: str, dataset: str) -> str:
    """ "auto" is the paper's encoder for the data set's domain, and DINOv2 where the paper has none."""
    if asked != "auto":
        return _SHORT_NAMES.get(asked.lower(), asked)
    domains = {cls.__name__.lower(): cls.domain for cls in DATASETS}
    return _OF_DOMAIN.get(domains.get(dataset.lower(), ""), "dinov2")
