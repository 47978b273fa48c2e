"""The patients that files name, in their own names or in their DICOM headers."""

import logging
import os
import re
import warnings
from collections.abc import Mapping
from pathlib import Path

from domainclip.data.digests import load_index, save_index
from domainclip.data.formats import IMAGE_SUFFIXES, Library, head, library_for
from domainclip.data.labels.folders import PATIENT_FOLDER
from domainclip.data.listing import Entry
from domainclip.data.names import name_key
from domainclip.progress import progress

logger = logging.getLogger(__name__)

_INDEX = "patients-v1"
_TAGS = ("PatientID", "PatientName", "StudyInstanceUID", "SeriesInstanceUID")
_NOT_DICOM = IMAGE_SUFFIXES - {"dcm", "dicom", "ima", "img"}  # such files are not opened
# What anonymisers write in place of an id or a name.
_PLACEHOLDER = re.compile(
    r"(anon(ymous|ymi[sz]ed)?|de-?identified|unknown|none|null|n/?a|removed|redacted|no|patient|name|id|[x\W_])*|00+"
)
_PATIENT_IN_NAME = re.compile(rf"(?<![a-z]){PATIENT_FOLDER.pattern}", re.IGNORECASE)


def with_patients_in_names(entries: list[Entry]) -> list[Entry]:
    """Give images without a group the patient in a name such as `patient7_slice2.png`.

    Names that occur once in each class, as `case1.png` does, only number the images.
    """
    matches = ((e, _PATIENT_IN_NAME.search(e.path.rpartition(os.sep)[2])) for e in entries if not e.group)
    patients = {entry: match[0] for entry, match in matches if match}
    places = {(entry.label, entry.part, patient) for entry, patient in patients.items()}
    if len(places) == len(patients) or len(set(patients.values())) < 2:
        return entries
    return [entry._replace(group=patients.get(entry, entry.group)) for entry in entries]


def dicom_patients(root: Path, digests: Mapping[str, str], may_be_one: bool) -> dict[str, tuple[str, ...]]:
    """The groups of each DICOM file among the paths in `digests`: its patient's id, or else what stands in for it.

    A value that every image shares was written by an anonymiser, and would leave nothing to test on. It counts only
    with `may_be_one`, for images that are not trained on.
    """
    headers = _headers(root, digests)
    is_all = len(headers) == len(digests) > 1 and not may_be_one
    shared = [is_all and len(set(values)) == 1 for values in zip(*headers.values(), strict=True)]
    groups = {}
    for path, values in headers.items():
        patient, *others = ("" if is_shared else value for value, is_shared in zip(values, shared, strict=True))
        groups[path] = (patient,) if patient else tuple(filter(None, others))
    if unnamed := sum(not values[0] or shared[0] for values in headers.values()):
        logger.warning(
            "%s DICOM file(s) have no PatientID, or one that all share. Their patients are told apart only by "
            "PatientName, study, series, and the groups that you give.",
            f"{unnamed:,}",
        )
    return groups


def _headers(root: Path, digests: Mapping[str, str]) -> dict[str, list[str]]:
    """The values of the tags in each DICOM file. They are remembered by the file's digest, so it is parsed once."""
    paths = [path for path, digest in digests.items() if digest and path.rpartition(".")[2].lower() not in _NOT_DICOM]
    known = load_index(_INDEX, root) if paths else {}
    new = [path for path in paths if digests[path] not in known]
    if new:
        with warnings.catch_warnings(action="ignore"):  # pydicom warns of every value that breaks the standard
            known |= {digests[path]: _read(path) for path in progress(new, "Reading headers", "files")}
        save_index(_INDEX, root, {digests[path]: known[digests[path]] for path in paths})
    return {path: values for path in paths if (values := known[digests[path]])}


def _read(path: str) -> list[str]:
    """The values of the tags, or nothing for a file that is not DICOM."""
    import pydicom

    try:
        if library_for(path, head(path)) is not Library.PYDICOM:
            return []
        header = pydicom.dcmread(path, stop_before_pixels=True, force=True, specific_tags=list(_TAGS))
        values = [str(header.get(tag) or "").strip() for tag in _TAGS]
    except Exception:  # on a damaged file, pydicom raises errors of any type; the image reader will name the cause
        return []
    return ["" if _PLACEHOLDER.fullmatch(name_key(value)) else value for value in values]
