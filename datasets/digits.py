from pathlib import Path

from PIL import Image

from domainclip.data.dataset import Dataset
from domainclip.registry import DATASETS


@DATASETS.register
class Digits(Dataset):
    """The 8 x 8 handwritten digits that come with scikit-learn: real data without a download."""

    credit = "Alpaydin and Kaynak (1998), Optical Recognition of Handwritten Digits"
    licence = "unconfirmed"
    size = 1797
    classes = {str(digit): f"handwritten digit {digit}" for digit in range(10)}

    def create(self, folder: Path) -> None:
        from sklearn.datasets import load_digits

        digits = load_digits()
        for number, (ink, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
            # BMP is uncompressed: the bytes, on which the split depends, are the same with any zlib.
            path = folder / str(digit) / f"{number:04}.bmp"
            path.parent.mkdir(exist_ok=True)
            Image.fromarray((ink * 255 / 16).round().astype("uint8")).save(path)
