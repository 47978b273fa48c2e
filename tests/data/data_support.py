"""Tiny images, archives and configs for the tests of the data layer."""

import io
import struct
import zipfile
import zlib
from hashlib import sha256
from pathlib import Path

from PIL import Image
from yacs.config import CfgNode

from domainclip.config import set_default
from domainclip.data.splits import load_split
from domainclip.settings import GENERAL


def config(settings=(), **dataset):
    """The defaults, with dotted `settings`, and with keywords for the keys of DATASET."""
    values = {key: setting.default for key, setting in GENERAL.items()}
    values |= {"SEED": 1, "DATASET.NAME": "Custom", **dict(settings)}
    values |= {f"DATASET.{key}": str(v) if isinstance(v, Path) else v for key, v in dataset.items()}
    cfg = CfgNode()
    for key, value in values.items():
        GENERAL[key].check(key, value)
        set_default(cfg, key, value)
    return cfg


def load(path, seed=1, **dataset):
    return load_split(config({"SEED": seed}, PATH=path, **dataset))


def picture(identity):
    """The bytes of an image that differs for each `identity`."""
    buffer = io.BytesIO()
    Image.frombytes("RGB", (2, 2), sha256(identity.encode()).digest()[:12]).save(buffer, "BMP")
    return buffer.getvalue()


def pictures(folders, count, suffix="jpg"):
    names = [f"{folder}/{number}.{suffix}" for folder in folders for number in range(count)]
    return {name: picture(name) for name in names}


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def names(split, part):
    return {Path(sample.path).relative_to(split.root).as_posix() for sample in getattr(split, part)}


def sizes(split):
    return len(split.train), len(split.val), len(split.test)


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def rarred(files):
    """An uncompressed RAR 4 archive, which no free library writes."""

    def block(kind, flags, body):
        header = struct.pack("<BHH", kind, flags, 7 + len(body)) + body
        return struct.pack("<H", zlib.crc32(header) & 0xFFFF) + header

    blocks = [b"Rar!\x1a\x07\x00", block(0x73, 0, bytes(6))]
    for name, content in files.items():
        fields = len(content), len(content), 3, zlib.crc32(content), 0, 20, 0x30, len(name), 0o100644
        blocks += [block(0x74, 0x8000, struct.pack("<IIBIIBBHI", *fields) + name.encode()), content]
    return b"".join([*blocks, block(0x7B, 0, b"")])
