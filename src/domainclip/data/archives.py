"""Reading and unpacking archives. Only regular files are written, and only below the target folder."""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from domainclip.data.listing import walk
from domainclip.errors import DomainClipError, require

ARCHIVE_SUFFIXES = (".zip", ".rar", ".7z", ".tar", ".tgz", ".tar.gz")


def archives_in(root: Path) -> list[Path]:
    return [folder / name for folder, names in walk(root) for name in names if name.endswith(ARCHIVE_SUFFIXES)]


def unpack(archive: Path, folder: Path) -> None:
    if zipfile.is_zipfile(archive):
        try:
            with zipfile.ZipFile(archive) as file:
                file.extractall(folder)  # makes no links, and drops ".." and roots from names
        except (zipfile.BadZipFile, zlib.error) as error:
            raise DomainClipError(f"{archive.name} is damaged: {error}") from error
        return
    for name, content in members(archive):
        path = PureWindowsPath(name)  # knows both kinds of slash
        require(not path.anchor and ".." not in path.parts, f"{archive.name} leads out of its folder: {name}")
        target = folder.joinpath(*path.parts)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)


def members(archive: Path) -> Iterator[tuple[str, bytes]]:
    """The name and content of each regular file in a RAR, 7z or tar archive."""
    try:
        import libarchive
    except (ImportError, OSError, AttributeError) as error:  # the last two: its C library is missing
        raise DomainClipError(f"{archive.name} needs libarchive, from your system or from conda.") from error
    try:
        with libarchive.file_reader(str(archive)) as entries:
            for entry in entries:
                if entry.isreg and not entry.islnk:
                    yield entry.pathname, b"".join(entry.get_blocks())
    except libarchive.ArchiveError as error:
        raise DomainClipError(f"{archive.name} is no archive, or is damaged: {error.msg}") from error
