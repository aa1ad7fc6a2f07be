"""Model-independent behavior of the saved-model format."""

import errno
import json
import mmap
import os
import shutil
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

import recfast as rf
from recfast.persistence import container
from recfast.persistence.container import read_container, write_container
from recfast.runtime import resources

from file_cases import collect_outputs
from model_cases import DATA, collect_recommendations, fit_model
from support import FIXTURES, assert_close

TABLE = {"id": [1, 2, 3], "text": ["red wool hat", "red wool scarf", "tin kettle"], "price": [9, 12, 30]}


@pytest.fixture
def path(tmp_path):
    fit_model("biased MF").save(tmp_path / "model.recfast")
    return tmp_path / "model.recfast"


@pytest.mark.parametrize("source", sorted(FIXTURES.glob("saved-models/*/cases/*.recfast")), ids=lambda path: path.stem)
def test_released_files_match_recorded_outputs_before_and_after_resave(source, tmp_path):
    expected = json.loads(source.with_suffix(".json").read_text())
    assert_close(collect_outputs(rf.load(source)), expected)
    rf.load(source).save(tmp_path / "model")
    assert_close(collect_outputs(rf.load(tmp_path / "model")), expected)


def test_loaded_model_encodes_new_text(tmp_path):
    features = rf.ItemFeatures.from_frame(TABLE, text="text", numbers="price", title="text")
    model = rf.ContentBased(features).fit(rf.Interactions.from_arrays([7], [1]))
    model.save(tmp_path / "model")
    new_items = {"id": [4], "text": ["Red wool hat, large"], "price": [9]}
    loaded = rf.load(tmp_path / "model").add_items(new_items)
    assert collect_recommendations(loaded) == collect_recommendations(model.add_items(new_items))
    assert loaded.recommend(7, 1).to_frame(titles=True)["title"].tolist() == new_items["text"]


@pytest.mark.parametrize("ids", [[-(2**63), 0, 2**63 - 1], [0, 2**63, 2**64 - 1], ["", "é\0", "\ud800"]])
def test_ids_round_trip(tmp_path, ids):
    rf.BuyAgain().fit(rf.Interactions.from_arrays(ids, ids[::-1])).save(tmp_path / "model")
    assert rf.load(tmp_path / "model").recommend() == {user: [item] for user, item in zip(ids, ids[::-1], strict=True)}


def test_first_request_decodes_ids_lazily_and_copies_no_array(tmp_path):
    users = [f"user {number}" for number in np.random.default_rng(0).permutation(2000)]
    data = rf.Interactions.from_arrays(users * 2, users + users[::-1], np.arange(4000) % 5, catalogue=users)
    model = rf.BiasedMF(4, 1).fit(data)
    model.save(tmp_path / "model")
    loaded, query_ids = rf.load(tmp_path / "model", threads=1, mmap=True), ["user 7", "", "user 70 ", "zz"]
    assert collect_recommendations(loaded, query_ids) == collect_recommendations(model, query_ids)
    assert collect_recommendations(loaded, "user 8") == collect_recommendations(model, "user 8")
    assert "values" not in vars(loaded.users) | vars(loaded.catalogue)
    owner = loaded.user_factors
    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert isinstance(owner.obj, mmap.mmap)
    assert (collect_recommendations(loaded), loaded.threads) == (collect_recommendations(model), 1)


@pytest.mark.parametrize("is_mapped", [False, True])
def test_truncation_and_bit_flips_raise_unless_in_padding(path, is_mapped):
    original_bytes, expected = path.read_bytes(), collect_recommendations(rf.load(path))
    for offset in [*range(1, 70), *range(70, len(original_bytes), 97), len(original_bytes) - 1]:
        (truncated := path.with_name(f"cut{offset}")).write_bytes(original_bytes[:offset])
        with pytest.raises(rf.FileError, match="truncated"):
            rf.load(truncated, mmap=is_mapped)
        (corrupted := path.with_name(f"changed{offset}")).write_bytes(
            original_bytes[:offset] + bytes([original_bytes[offset] ^ 4]) + original_bytes[offset + 1 :]
        )
        try:
            assert collect_recommendations(rf.load(corrupted, mmap=is_mapped)) == expected
        except rf.FileError:
            continue
        assert original_bytes[offset] == 0  # padding


def test_overwriting_file_does_not_affect_loaded_model(path):
    model, expected = rf.load(path), collect_recommendations(fit_model("biased MF"))
    fit_model("popularity").save(path.with_name("other"))
    shutil.copyfile(path.with_name("other"), path)
    assert collect_recommendations(model) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("is_mapped", [False, True])
def test_only_mapped_model_keeps_file_open(path, is_mapped):
    model = rf.load(path, mmap=is_mapped)
    assert (str(path) in Path("/proc/self/maps").read_text()) == is_mapped
    assert (path in {link.resolve() for link in Path("/proc/self/fd").iterdir()}) == is_mapped
    assert collect_recommendations(model) == collect_recommendations(fit_model("biased MF"))


@pytest.fixture
def block_arrays(path, monkeypatch):
    """Replace the content of `path` with arrays of many blocks, and return them."""
    monkeypatch.setattr(container, "BLOCK_BYTES", 256)
    arrays = [np.arange(1001), np.empty((0, 3)), np.arange(7, dtype=np.uint8), np.linspace(0, 1, 600).reshape(200, 3)]
    write_container(path, {}, arrays)
    return arrays


@pytest.mark.parametrize("method", ["preadv", "short preadv", "seek", "mmap"])
def test_parallel_reads_return_aligned_read_only_arrays(path, block_arrays, monkeypatch, method):
    if method == "seek":
        monkeypatch.delattr(os, "preadv", raising=False)
    elif method == "short preadv" and (preadv := getattr(os, "preadv", None)):
        monkeypatch.setattr(os, "preadv", lambda file, buffers, offset: preadv(file, [buffers[0][:100]], offset))
    for actual, expected in zip(read_container(path, 4, mmap=method == "mmap")[1], block_arrays, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
        assert actual.size == 0 or actual.ctypes.data % 64 == 0
        with pytest.raises(ValueError, match="WRITEABLE"):
            actual.flags.writeable = True


@pytest.mark.parametrize("scale", [0, 1, 2], ids=["truncated", "same size", "larger"])
@pytest.mark.usefixtures("block_arrays")
def test_write_during_read_raises_file_error(path, monkeypatch, scale):
    crc32, content = zlib.crc32, bytes(scale * path.stat().st_size)
    os.utime(path, (0, 0))

    def overwrite_and_checksum(data):
        path.write_bytes(content)
        return crc32(data)

    monkeypatch.setattr(zlib, "crc32", overwrite_and_checksum)
    with pytest.raises(rf.FileError, match="truncated or rewritten while it was being read"):
        read_container(path, 1)


def test_file_larger_than_available_memory_requires_mmap(path, monkeypatch):
    write_container(path, {}, [np.zeros(1 << 26, np.uint8)])
    monkeypatch.setattr(resources, "get_available_memory", lambda: 10**7)
    with pytest.raises(rf.LimitError, match="mmap=True"):
        rf.load(path)
    assert read_container(path, 1, mmap=True)[1][0].size == 1 << 26


def test_invalid_file_error_identifies_cause(path):
    original_bytes = path.read_bytes()
    for content, message in [
        (original_bytes[:8] + struct.pack("<I", 99) + original_bytes[12:], "format version 99, newer"),
        (original_bytes + b"\n", "corrupt"),
        (b"user,item\n", "not a recfast model"),
        (b"", "empty"),
    ]:
        path.write_bytes(content)
        with pytest.raises(rf.FileError, match=message):
            rf.load(path)
    with pytest.raises(FileNotFoundError, match="does not exist"):
        rf.load(path.with_name("absent"))
    with pytest.raises(rf.FileError, match="cannot read"):
        rf.load(path.parent)


def test_invalid_content_with_valid_checksums_raises(path):
    header, arrays = read_container(path, 1)
    indices_position = next(entry for entry in header["objects"] if entry["type"] == "csr_matrix")["fields"]["indices"][
        "array"
    ]
    factors_position = next(position for position, array in enumerate(arrays) if array.ndim == 2)
    for edited_header, position, array in [
        (header, indices_position, arrays[indices_position] + 1000),
        (header, factors_position, arrays[factors_position][:3]),
        (json.loads(json.dumps(header).replace('"feedback_weighting"', '"Popen"')), 0, arrays[0]),
    ]:
        write_container(path.with_name("edited"), edited_header, [*arrays[:position], array, *arrays[position + 1 :]])
        with pytest.raises(rf.FileError, match="corrupt"):
            rf.load(path.with_name("edited"))


def test_failed_save_preserves_existing_file(path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    class UnregisteredModel(rf.Popularity):
        pass

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    for model, message in [
        (fit_model("popularity"), "No space"),
        (rf.Popularity(), "not fitted"),
        (UnregisteredModel().fit(DATA), "pickle it"),
    ]:
        with pytest.raises(rf.RecfastError, match=message):
            model.save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


@pytest.mark.skipif(os.name == "nt", reason="POSIX permissions and links")
def test_resave_preserves_permissions_and_symlinks(path):
    path.chmod(0o600)
    (link := path.with_name("current")).symlink_to(path)
    fit_model("popularity").save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, type(rf.load(path))) == (True, 0o600, rf.Popularity)
