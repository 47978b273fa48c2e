"""Which files are images, which library reads each, and which formats are refused by name."""

import re
from enum import Enum, auto
from os.path import splitext
from pathlib import Path


class Library(Enum):
    PILLOW = auto()
    RASTERIO = auto()
    PYDICOM = auto()


_SUFFIXES = {
    Library.PILLOW: "apng avif bmp dib gif jfif jpe jpeg jpg mpo pbm pcx pgm png pnm ppm qoi tga webp",
    Library.RASTERIO: "bil bip bsq dt0 dt1 dt2 hgt img j2k jp2 nitf ntf sdat tif tiff vrt",
    Library.PYDICOM: "dcm dicom ima",
}
_SIGNATURES = {
    # DICOM comes first, because its preamble may be a TIFF header. Without a header, it starts at group 2 or 8.
    Library.PYDICOM: rb".{128}DICM|(\x02\0|\x08\0|\0\x08).*1\.2\.840\.10008\.",
    Library.RASTERIO: (
        rb"II[*+]\0|MM\0[*+]|\xffO\xffQ|\s*<VRTDataset|EHFA_HEADER|NITF0|(?i:ncols) +\d"
        # JPEG 2000, unless its colour space is CMYK or sYCC, which GDAL does not convert.
        rb"|\0{3}\x0cjP  (?!.*colr\x01..\0{3}[\x0c\x12])"
        # PNG, PGM and PPM of more than 8 bits, whose values Pillow would cut or rescale.
        rb"|\x89PNG.{20}\x10|P[56](\s+(#[^\n]*\s+)?\d+){2}\s+(\d{4,5}|511)\s"
    ),
    Library.PILLOW: rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM.{4}\0{4}|RIFF.{4}WEBP|.{4}ftypavi[fs]|\0{3}\x0cjP  ",
}
_LIBRARY_BY_SUFFIX = {suffix: library for library, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
IMAGE_SUFFIXES = frozenset(_LIBRARY_BY_SUFFIX)

_SAVE_SLICES = "save the slices as PNG, TIFF or DICOM files"
_UNSUPPORTED = {
    "nii nii.gz": f"NIfTI volumes are not read; {_SAVE_SLICES}",
    "nrrd nhdr": f"NRRD volumes are not read; {_SAVE_SLICES}",
    "mha mhd": f"MetaImage volumes are not read; {_SAVE_SLICES}",
    "mgh mgz mnc mrc": f"volumes (MGH, MINC, MRC) are not read; {_SAVE_SLICES}",
    "bif isyntax mrxs ndpi qptiff scn svs svslide vms vmu vsi": "whole slides are not read; cut them into tiles",
    "czi lif lsm nd2 oib oir": "microscopes' own formats are not read; export each plane as TIFF",
    "npy npz": "NumPy files are not read; load the arrays in Python and pass them to domainclip.fit or predict",
    "h5 hdf5 he5 mat": "HDF5 and MATLAB files are not read; load the arrays in Python and pass them to domainclip.fit",
    "grb grb2 grib grib2 hdf nc nc4": "NetCDF, HDF4 and GRIB files are not read; save the bands as GeoTIFF",
    "ecw sid": "ECW and MrSID files are not read; convert them to GeoTIFF",
    "heic heif hif": "HEIC photos are not read; convert them to JPEG or PNG",
    "exr jxl": "OpenEXR and JPEG XL files are not read; convert them to TIFF or PNG",
    "arw cr2 cr3 dng nef orf raf rw2": "camera raw files are not read; export them as JPEG or TIFF",
    "avi mkv mov mp4 webm": "videos are not read; save the frames as images",
}
_CAUSE_BY_SUFFIX = {suffix: cause for suffixes, cause in _UNSUPPORTED.items() for suffix in suffixes.split()}

_NEVER_IMAGES = {
    *("csv", "hdr", "json", "md", "prj", "tfw", "txt", "xml"),  # common beside images, so not worth opening
    *("aux", "msk", "ovr", "rrd", "thm"),  # the overviews, masks and thumbnails of another image
    *("bak", "crdownload", "orig", "part", "tmp"),  # backups and unfinished downloads
    *_CAUSE_BY_SUFFIX,
}


def is_image(path: str) -> bool:
    """Whether a file in a folder is meant as an image. Only DICOM files and those with unusual suffixes are opened."""
    suffix = _suffix(path)
    if suffix in _NEVER_IMAGES:
        return False
    if _LIBRARY_BY_SUFFIX.get(suffix, Library.PYDICOM) is not Library.PYDICOM:
        return suffix != "img" or not unsupported_cause(path)
    try:
        start = head(path) if Path(path).is_file() else b""
    except OSError:
        start = b""  # if its suffix says that it is an image, the reader will name the cause
    if _signed_for(start) is Library.PYDICOM:
        return _holds_dicom_image(path, start)
    return library_for(path, start) is not None


def is_vector(path: str) -> bool:
    """Whether a file holds points or polygons."""
    return _suffix(path) in ("gpkg", "geojson", "shp")


def unsupported_cause(path: str) -> str:
    """For an image-like format that is not read, a clause that names it and says what to do. Otherwise ""."""
    suffix = _suffix(path)
    # An Analyze header starts with its own length, in either byte order.
    if suffix == "img" and _header_beside(path)[:4] in ((348).to_bytes(4, "little"), (348).to_bytes(4, "big")):
        return f"Analyze and NIfTI volumes are not read; {_SAVE_SLICES}"
    return _CAUSE_BY_SUFFIX.get(suffix, "")


def library_for(path: str, start: bytes) -> Library | None:
    """The library that reads a file: by its first bytes, or by its suffix if the format has no signature."""
    suffix = _suffix(path)
    if library := _signed_for(start) or _LIBRARY_BY_SUFFIX.get(suffix):
        return library
    is_envi = suffix in ("", "bin", "dat", "raw") and _header_beside(path).startswith(b"ENVI")
    return Library.RASTERIO if is_envi else None


def head(path: str | Path) -> bytes:
    """A file's first bytes: as many as GDAL looks at to identify a format."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path is slow to build)
        return file.read(1024)


def _suffix(path: str) -> str:
    name = path.lower()
    return "nii.gz" if name.endswith(".nii.gz") else splitext(name)[1][1:]  # noqa: PTH122 (Path is slow to build)


def _signed_for(start: bytes) -> Library | None:
    return next((library for library, pattern in _SIGNATURES.items() if re.match(pattern, start, re.DOTALL)), None)


def _header_beside(path: str) -> bytes:
    headers = (Path(path).with_suffix(".hdr"), Path(f"{path}.hdr"))
    return next((head(header) for header in headers if header.is_file()), b"")


def _holds_dicom_image(path: str, start: bytes) -> bool:
    """False for a DICOMDIR, a report, a treatment plan and the like."""
    import pydicom

    # The first standard UID is the storage class. Its name settles most files without parsing them.
    uid = re.search(rb"1\.2\.840\.10008(\.[1-9]\d*)+", start)
    if uid and "Image" in pydicom.uid.UID(uid[0].decode()).name:
        return True
    try:
        return "Rows" in pydicom.dcmread(path, stop_before_pixels=True, force=True, specific_tags=["Rows"])
    except Exception:  # on a damaged file, pydicom raises errors of any type; the reader will name the cause
        return True
