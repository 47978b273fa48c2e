from domainclip.data.dataset import Dataset
from domainclip.registry import DATASETS


@DATASETS.register
class Custom(Dataset):
    """The folder of class folders, or the table, that DATASET.PATH names."""
