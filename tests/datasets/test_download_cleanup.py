"""A killed download is removed by the next one."""

import os
import zipfile

import pytest

from recfast.datasets.download import download_directory

from processes import start_python

DOWNLOADER = """
import pathlib, shutil, sys
from recfast.datasets.download import download_directory
shutil.copyfileobj = lambda *_: input("downloading\\n")
download_directory(sys.argv[1], pathlib.Path(sys.argv[2]), ["ratings"])
"""


@pytest.mark.subprocess
def test_the_next_download_removes_a_killed_one(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("data/ratings", "1,2")
    url, cache = (tmp_path / "data.zip").as_uri(), tmp_path / "cache"
    with start_python(DOWNLOADER, url, cache / "data") as downloader:
        assert downloader.stdout.readline() == "downloading\n"
    assert list(cache.glob("*/download.zip"))
    download_directory(url, cache / "data", ["ratings"])
    assert os.listdir(cache) == ["data"]
