from domainclip.data.dataset import Dataset
from domainclip.data.download import Source
from domainclip.registry import DATASETS


@DATASETS.register
class CHMNIST(Dataset):
    """Colorectal histology tiles. DCPL sorts the classes without their number prefix."""

    domain = "medical"
    credit = "Kather et al. (2016)"
    licence = "unconfirmed"
    size = 5000
    sources = (
        Source(
            "https://zenodo.org/record/53169/files/Kather_texture_2016_image_tiles_5000.zip",
            "sha256:936d0b95ae0f04f1f7b18a2b7e8c55776c3e887d102f645bcee752d1a6626a32",
        ),
        Source("https://huggingface.co/datasets/TahaKoleilat/BiomedCoOp/resolve/main/CHMNIST.zip"),
    )
    classes = {
        "07_ADIPOSE": "adipose tissue",
        "03_COMPLEX": "complex tissue",
        "05_DEBRIS": "debris tissue",
        "08_EMPTY": "empty tissue",
        "04_LYMPHO": "lympho tissue",
        "06_MUCOSA": "mucosa tissue",
        "02_STROMA": "stroma tissue",
        "01_TUMOR": "tumor tissue",
    }
    aliases = {folder[3:]: folder for folder in classes} | {  # the second: BiomedCoOp's copy
        "adipose_tissue": "07_ADIPOSE",
        "complex_stroma": "03_COMPLEX",
        "empty_background": "08_EMPTY",
        "immune_cells": "04_LYMPHO",
        "normal_mucosal_glands": "06_MUCOSA",
        "simple_stroma": "02_STROMA",
        "tumour_epithelium": "01_TUMOR",
    }
