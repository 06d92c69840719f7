"""Archive extraction: modes and links, confinement to the output directory, and damaged archives."""

import io
import os
import random
import stat
import tarfile
import zipfile
from contextlib import suppress
from tarfile import DIRTYPE, FIFOTYPE, LNKTYPE, REGTYPE, SYMTYPE

import pytest

from sparkish.storage.archives import extract_tar, extract_zip, get_extractor


def write_tar(path, members, mode=0o644):
    """Write `members`, each `(name, type, content or link target)`, and return the archive's path."""
    with tarfile.open(path, "w:gz" if path.suffix == ".tgz" else "w") as archive:
        for name, member_type, content in members:
            member = tarfile.TarInfo(name)
            member.type, member.mode = member_type, mode
            if member_type == REGTYPE:
                member.size = len(content)
            else:
                member.linkname = content
            archive.addfile(member, io.BytesIO(content.encode()))
    return str(path)


def write_zip(path, members, mode=0o644):
    with zipfile.ZipFile(path, "w") as archive:
        for name, member_type, content in members:
            member = zipfile.ZipInfo(f"{name}/" if member_type == DIRTYPE else name)
            member.external_attr = (mode | (stat.S_IFLNK if member_type == SYMTYPE else 0)) << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return str(path)


def write_archive(path, members, mode=0o644):
    return (write_zip if path.suffix == ".zip" else write_tar)(path, members, mode)


@pytest.fixture
def output_directory(tmp_path):
    (tmp_path / "output").mkdir()
    return tmp_path / "output"


@pytest.fixture
def sibling_directory(tmp_path):
    """A sibling of `output_directory`, which must be unchanged after the test."""
    directory = tmp_path / "output-sibling"
    directory.mkdir(0o755)
    (directory / "file").write_text("original")
    initial_mode = directory.stat().st_mode
    yield directory
    assert os.listdir(directory) == ["file"] and directory.stat().st_mode == initial_mode
    assert (directory / "file").read_text() == "original" and (directory / "file").stat().st_nlink == 1


@pytest.fixture(params=["archive.tar", "archive.zip"])
def extract_members(request, tmp_path, output_directory):
    def extract_archive(members, mode=0o644):
        get_extractor(request.param)(
            write_archive(tmp_path / request.param, members, mode), str(output_directory)
        )

    return extract_archive


def test_links_and_empty_directories_are_extracted(extract_members, output_directory, sibling_directory):
    members = [("lib", DIRTYPE, ""), ("lib64", SYMTYPE, "lib"), ("lib64/a", REGTYPE, "a")]
    extract_members([*members, ("empty", DIRTYPE, ""), ("python", SYMTYPE, f"{sibling_directory}/file")])
    assert (output_directory / "lib/a").read_text() == "a" and os.listdir(output_directory / "empty") == []
    assert os.readlink(output_directory / "python") == f"{sibling_directory}/file"


def test_setuid_is_dropped_and_directories_stay_removable(extract_members, output_directory):
    extract_members([("bin", DIRTYPE, ""), ("bin/a", REGTYPE, "a")], mode=0o4555)
    assert [stat.S_IMODE((output_directory / name).stat().st_mode) for name in ("bin", "bin/a")] == [
        0o755,
        0o555,
    ]


@pytest.mark.parametrize(
    "members",
    [
        [("../output-sibling/new", REGTYPE, "x")],
        [("a/../../output-sibling/file", REGTYPE, "x")],
        [("link", SYMTYPE, "../output-sibling"), ("link/file", REGTYPE, "x")],
        [("link", SYMTYPE, "../output-sibling"), ("link/new/new", REGTYPE, "x")],
        [("link", SYMTYPE, "../output-sibling"), ("link/new", SYMTYPE, "x")],
        [("link", SYMTYPE, "../output-sibling"), ("link", DIRTYPE, "")],
        [("a", SYMTYPE, "."), ("a/b", SYMTYPE, ".."), ("b/output-sibling/new", REGTYPE, "x")],
    ],
)
def test_a_member_outside_the_directory_is_rejected(extract_members, sibling_directory, members):
    with pytest.raises(ValueError, match="outside the archive's directory"):
        extract_members(members)


def test_a_file_replaces_a_link_and_an_absolute_name_stays_inside(
    extract_members, output_directory, sibling_directory
):
    members = [("link", SYMTYPE, f"{sibling_directory}/file"), ("./link", REGTYPE, "a")]
    extract_members([*members, (f"{sibling_directory}/file", REGTYPE, "b")])
    assert (output_directory / "link").read_text() == "a"
    assert (output_directory / sibling_directory.relative_to("/") / "file").read_text() == "b"


@pytest.mark.parametrize("target", ["../output-sibling/file", "link/file"])
def test_a_hard_link_to_an_outside_file_is_rejected(tmp_path, output_directory, sibling_directory, target):
    members = [("link", SYMTYPE, str(sibling_directory)), ("hard", LNKTYPE, target)]
    with pytest.raises(ValueError, match="outside the archive's directory"):
        extract_tar(write_tar(tmp_path / "a.tar", members), str(output_directory))


def test_a_named_pipe_is_rejected(tmp_path, output_directory):
    with pytest.raises(ValueError, match="'pipe' is a device or a named pipe"):
        extract_tar(write_tar(tmp_path / "a.tar", [("pipe", FIFOTYPE, "")]), str(output_directory))


def test_a_utf8_zip_name_without_the_flag_is_decoded(tmp_path, output_directory):
    path = tmp_path / "a.zip"
    write_zip(path, [("cafXX", REGTYPE, "a")])
    path.write_bytes(path.read_bytes().replace(b"cafXX", "café".encode()))
    extract_zip(str(path), str(output_directory))
    assert os.listdir(output_directory) == ["café"]


@pytest.mark.parametrize("replacement", [b"", b"x" * 100, b"x" * 512, bytes(512)])
def test_a_damaged_tar_header_is_not_the_end_of_the_archive(tmp_path, output_directory, replacement):
    path = tmp_path / "a.tar"
    write_tar(path, [("a", REGTYPE, "a"), ("b", REGTYPE, "b")])
    content = path.read_bytes()
    path.write_bytes(content[:1024] + replacement + (content[1536:] if len(replacement) == 512 else b""))
    with pytest.raises((tarfile.ReadError, ValueError), match="offset 1024"):
        extract_tar(str(path), str(output_directory))


@pytest.mark.parametrize("name", ["a.tgz", "a.zip"])
def test_damage_at_any_offset_yields_all_files_or_an_error(tmp_path, name):
    rng = random.Random(0)
    expected = {f"file-{index}": rng.randbytes(20).hex() for index in range(3)}
    path = tmp_path / name
    write_archive(path, [(file_name, REGTYPE, text) for file_name, text in expected.items()])
    content = path.read_bytes()
    for offset in range(len(content)):
        flipped = content[:offset] + bytes([content[offset] ^ 1 << rng.randrange(8)]) + content[offset + 1 :]
        for damage_type, damaged in (("flipped", flipped), ("truncated", content[:offset])):
            path.write_bytes(damaged)
            (output_directory := tmp_path / f"{damage_type}-{offset}").mkdir()
            actual = expected
            with suppress(Exception):
                get_extractor(name)(str(path), str(output_directory))
                actual = {
                    file.name: file.is_file() and file.read_text("latin-1")
                    for file in output_directory.iterdir()
                }
            assert actual == expected, (damage_type, offset)
