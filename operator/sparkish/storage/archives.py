"""Extracts zip and tar archives with their modes and links, and never writes outside the output directory.

The standard library is not enough. `zipfile` drops modes and links. `tarfile` treats a damaged header as the
end of the archive, and has no filter that both confines writes and allows a virtualenv's absolute links.
"""

import os
import posixpath
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Self

_ZIP_UNIX_SYSTEM = 3
_ZIP_UTF8_FLAG = 0x800
_ZIP_ENTRY_SIGNATURE = b"PK\x01\x02"
_MAX_LINK_TARGET_BYTES = 4096
_READ_BYTES = 1 << 20


class _TreeWriter:
    """Creates archive members under an empty `output_directory`.

    A symbolic link may have any target, but a member whose path resolves outside the directory is rejected.
    """

    def __init__(self, output_directory: str) -> None:
        self._root = os.path.realpath(output_directory)

    def create_directory(self, name: str, mode: int) -> None:
        # Without the owner's permissions, the directory could not be filled or removed.
        os.chmod(self._resolve_directory(self._split_name(name), name), mode & 0o777 | stat.S_IRWXU)

    def create_file(self, name: str, mode: int, content: IO[bytes], mtime: float | None = None) -> None:
        path = self._prepare_path(name)
        with content, open(path, "xb") as file:
            shutil.copyfileobj(content, file)
        os.chmod(path, mode & 0o777 | stat.S_IRUSR)
        if mtime is not None:
            os.utime(path, (mtime, mtime))

    def create_symlink(self, name: str, target: str) -> None:
        os.symlink(target, self._prepare_path(name))

    def create_hard_link(self, name: str, target: str) -> None:
        source = self._resolve_path(target)
        # GNU tar stores a file that is listed twice as a link to itself.
        if source != self._resolve_path(name):
            os.link(source, self._prepare_path(name), follow_symlinks=False)

    def _prepare_path(self, name: str) -> str:
        """Return the path of member `name`. Delete an earlier one, so that no write follows a link."""
        path = self._resolve_path(name)
        with suppress(FileNotFoundError):
            os.unlink(path)
        return path

    def _resolve_path(self, name: str) -> str:
        """Return the path of member `name`, with links resolved except in its last component."""
        *parent_parts, base_name = self._split_name(name)
        return os.path.join(self._resolve_directory(parent_parts, name), base_name)

    def _resolve_directory(self, parts: list[str], name: str) -> str:
        """Return the real path of `parts` below the root, and create the directories that are missing."""
        directory = self._root
        for part in parts:
            directory = os.path.join(directory, part)
            if os.path.islink(directory):
                # Without `strict`, a link whose expansion exceeds PATH_MAX is returned unresolved.
                directory = os.path.realpath(directory, strict=True)
                if os.path.commonpath((self._root, directory)) != self._root:
                    raise ValueError(f"member {name!r} is outside the archive's directory, via link {part!r}")
            elif not os.path.isdir(directory):
                os.mkdir(directory)
        return directory

    @staticmethod
    def _split_name(name: str) -> list[str]:
        # As in tar and unzip, an absolute name is relative to the output directory.
        parts = posixpath.normpath(name.lstrip("/")).split("/")
        if parts[0] == "..":
            raise ValueError(f"member {name!r} is outside the archive's directory")
        return parts


class _StrictTarInfo(tarfile.TarInfo):
    """Raises at an invalid header, which `tarfile` would treat as the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(f"no valid tar header at offset {archive.offset}: {error}") from None


def extract_tar(archive_path: str, output_directory: str) -> None:
    """Extract a plain or compressed tar file into the empty `output_directory`. Raise if it is damaged."""
    writer = _TreeWriter(output_directory)
    with tarfile.open(archive_path, tarinfo=_StrictTarInfo) as archive:
        for member in archive:
            if member.isdir():
                writer.create_directory(member.name, member.mode)
            elif member.issym():
                writer.create_symlink(member.name, member.linkname)
            elif member.islnk():
                writer.create_hard_link(member.name, member.linkname)
            elif content := archive.extractfile(member):
                writer.create_file(member.name, member.mode, content, member.mtime)
            else:
                raise ValueError(f"member {member.name!r} is a device or a named pipe")
        # The end marker is two blocks of zeros, of which `tarfile` has read one.
        if any(archive.fileobj.read(tarfile.BLOCKSIZE)):
            raise ValueError(f"the tar header at offset {archive.offset} is zeroed")
        # A decompressor verifies its checksum only at the end of the stream.
        while archive.fileobj.read(_READ_BYTES):
            pass


def extract_zip(archive_path: str, output_directory: str) -> None:
    """Extract a zip file into the empty `output_directory`. Raise if it is damaged."""
    writer = _TreeWriter(output_directory)
    with zipfile.ZipFile(archive_path) as archive:
        for member in _list_zip_members(archive):
            name = _decode_zip_name(member)
            mode = member.external_attr >> 16 if member.create_system == _ZIP_UNIX_SYSTEM else 0
            # Opening compares the name with the local header's, so directories are opened too.
            with archive.open(member) as content:
                if member.is_dir():
                    writer.create_directory(name, mode or 0o755)
                elif stat.S_ISLNK(mode):
                    writer.create_symlink(name, os.fsdecode(content.read(_MAX_LINK_TARGET_BYTES)))
                else:
                    writer.create_file(name, stat.S_IMODE(mode) or 0o644, content)


def verify_zip(archive_path: str) -> None:
    """Raise if a member is damaged. `zipimport` checks no CRC, and ignores a zip file that it cannot open."""
    with zipfile.ZipFile(archive_path) as archive:
        _list_zip_members(archive)
        if damaged_name := archive.testzip():
            raise ValueError(f"member {damaged_name!r} is damaged")


def get_extractor(file_name: str) -> Callable[[str, str], None] | None:
    """Return the function that extracts `file_name`, by its extension, or None if it is not an archive."""
    if file_name.lower().endswith((".zip", ".jar")):
        return extract_zip
    if file_name.lower().endswith((".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")):
        return extract_tar
    return None


def _list_zip_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    members = archive.infolist()
    # `zipfile` does not check the entry count, so a damaged comment length hides the following entries.
    if any(_ZIP_ENTRY_SIGNATURE in member.comment for member in members):
        raise ValueError("the zip file's central directory is damaged")
    return members


def _decode_zip_name(member: zipfile.ZipInfo) -> str:
    """Return the name of `member`, decoded as UTF-8 where that is valid.

    Info-ZIP and macOS write UTF-8 names without setting the flag, and `zipfile` decodes those as cp437.
    """
    if not member.flag_bits & _ZIP_UTF8_FLAG:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename
