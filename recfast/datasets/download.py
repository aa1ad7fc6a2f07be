"""Downloading a directory from a zip archive."""

import http.client
import shutil
import urllib.error
import urllib.request
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from recfast.errors import Argument, FileError
from recfast.runtime.temporary import temporary_directory

TIMEOUT_SECONDS = 60  # per socket operation


def download_directory(url: str, directory: Path, files: Sequence[str]) -> None:
    """Create `directory` atomically, with `files` and the README from the same directory of the zip file at `url`."""
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with temporary_directory(directory.parent) as staging_directory:
            archive = Path(staging_directory, "download.zip")
            with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response, archive.open("wb") as output:
                shutil.copyfileobj(response, output)
            with zipfile.ZipFile(archive) as zip_file:
                readmes = {f"{directory.name}/README", f"{directory.name}/README.txt"} & set(zip_file.namelist())
                zip_file.extractall(staging_directory, [*(f"{directory.name}/{file}" for file in files), *readmes])
            Path(staging_directory, directory.name).rename(directory)
    except (OSError, KeyError, http.client.HTTPException, zipfile.BadZipFile, zlib.error) as error:
        if isinstance(error, urllib.error.HTTPError):
            error.close()  # it holds the connection
        if not directory.is_dir():  # otherwise another process has just finished the same download
            raise FileError(
                f"cannot download {url} ({error})",
                hint=t"download and extract it manually, and pass {Argument('path')}",
            ) from None
