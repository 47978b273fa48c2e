"""Which files are images."""

from pathlib import Path

DICOM_SUFFIXES = {"dcm", "dicom", "ima"}
IMAGE_SUFFIXES = {
    *("avif", "bmp", "gif", "jfif", "jp2", "jpe", "jpeg", "jpg", "pgm", "png", "ppm", "tif", "tiff", "webp"),
    *DICOM_SUFFIXES,
}


def is_image(path: str) -> bool:
    if path.rpartition(".")[2].lower() in IMAGE_SUFFIXES:
        return True
    # Scanners name their files IM0001 or 1.2.840.113619, with no extension.
    return not (file := Path(path)).suffix[1:].isalpha() and file.is_file() and is_dicom(head(file))


def head(path: str | Path) -> bytes:
    with Path(path).open("rb") as file:
        return file.read(256)


def is_dicom(start: bytes) -> bool:
    return start[128:132] == b"DICM"
