"""Writers of image files, for the tests of the reader."""

import warnings

import numpy as np
import pydicom
import rasterio


def save_raster(path, values, descriptions=None, **options):
    height, width, count = values.shape
    with (
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
        rasterio.open(path, "w", height=height, width=width, count=count, dtype=values.dtype, **options) as file,
    ):
        file.write(np.moveaxis(values, -1, 0))
        if descriptions:
            file.descriptions = descriptions
    return path


def dicom_item(**elements):
    item = pydicom.Dataset()
    item.update(elements)
    return item


def dicom_file(values, interpretation="MONOCHROME2", bits=None, **elements):
    file = dicom_item(SOPClassUID=pydicom.uid.SecondaryCaptureImageStorage)
    file.set_pixel_data(values, interpretation, bits or 8 * values.itemsize)
    file.update(elements)
    return file


def save_dicom(path, values, interpretation="MONOCHROME2", bits=None, **elements):
    dicom_file(values, interpretation, bits, **elements).save_as(path, enforce_file_format=True)
    return path
