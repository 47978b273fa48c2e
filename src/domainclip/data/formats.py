"""Which files are images."""

from pathlib import Path

DICOM_SUFFIXES = {"dcm", "dicom", "ima"}
IMAGE_SUFFIXES = {
    *("avif", "bmp", "gif", "jfif", "jp2", "jpe", "jpeg", "jpg", "pgm", "png", "ppm", "tif", "tiff", "webp"),
    *DICOM_SUFFIXES,
}


def is_image(path: str) -> bool:
    suffix = path.rpartition(".")[2]
    if suffix.lower() in IMAGE_SUFFIXES:
        return True
    # Scanners name their files IM0001 or 1.2.840.113619, with no extension.
    return not suffix.isalpha() and Path(path).is_file() and is_dicom(head(path))


def head(path: str | Path) -> bytes:
    with Path(path).open("rb") as file:
        return file.read(256)


def is_dicom(start: bytes) -> bool:
    return start[128:132] == b"DICM"
