from domainclip.data.dataset import Dataset
from domainclip.data.download import Source
from domainclip.registry import DATASETS


@DATASETS.register
class BTMRI(Dataset):
    """Brain Tumor MRI, version 1. Training and Testing are pooled, as they share identical files."""

    domain = "medical"
    credit = "Nickparvar (2021)"
    licence = "unconfirmed"
    size = 7023
    sources = (Source("https://www.kaggle.com/datasets/masoudnickparvar/brain-tumor-mri-dataset/versions/1"),)
    classes = {
        "glioma": "glioma",
        "meningioma": "meningioma",
        "notumor": "no brain tumor",
        "pituitary": "pituitary",
    }
    aliases = {  # BiomedCoOp's copy
        "glioma_tumor": "glioma",
        "meningioma_tumor": "meningioma",
        "normal_brain": "notumor",
        "pituitary_tumor": "pituitary",
    }
