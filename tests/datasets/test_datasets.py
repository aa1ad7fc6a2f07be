import http.server
import io
import threading
import zipfile

import pytest

import recfast as rf
from recfast.datasets import grouplens

from support import list_event_rows

# Synthetic movies in the file format of each data set.
FILES = {
    "100k": {"u.data": "7\t2\t4\t99\n", "u.item": "".join(f"{n}|Café {n} (1990)||||0|1{'|0' * 17}\n" for n in (1, 2))},
    "1m": {"ratings.dat": "7::2::4::99\n", "movies.dat": "1::Café 1 (1990)::Action\n2::Café 2 (1990)::Action\n"},
    "latest-small": {
        "ratings.csv": "userId,movieId,rating,timestamp\n7,2,4.0,99\n",
        "movies.csv": "movieId,title,genres\n1,Café 1 (1990),Action\n2,Café 2 (1990),Action\n",
    },
}


def build_archive(name):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zip_file:
        for file, text in (FILES[name] | {"README": "terms", "../escape": "no"}).items():
            zip_file.writestr(f"ml-{name}/{file}", text.encode("utf-8" if name == "latest-small" else "latin-1"))
    return archive.getvalue()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback mock of the GroupLens server. It serves the next of `responses` for each request; None is a 404."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            http_server.paths.append(self.path)
            body = http_server.responses.pop(0)
            self.send_response(404 if body is None else 200)
            self.end_headers()
            self.wfile.write(body or b"")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as http_server:
        http_server.paths, http_server.responses = [], []
        threading.Thread(target=http_server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(grouplens, "URL", f"http://127.0.0.1:{http_server.server_port}")
        monkeypatch.setenv("RECFAST_CACHE", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield http_server
        http_server.shutdown()


@pytest.mark.parametrize("name", FILES)
def test_dataset_is_downloaded_once(server, tmp_path, name):
    server.responses = [build_archive(name)]
    for dataset in (
        rf.datasets.movielens(name),
        rf.datasets.movielens(name),
        rf.datasets.movielens(None, tmp_path / f"ml-{name}"),
    ):
        assert list_event_rows(dataset.interactions) == [(7, 2, 4, 99)]
        assert dataset.features.titles == ["Café 1 (1990)", "Café 2 (1990)"]
        assert dataset.features.names == ["words:café", "genres=action"]
    assert server.paths == [f"/ml-{name}.zip"]
    assert {path.name for path in tmp_path.rglob("*")} == {f"ml-{name}", "README", *FILES[name]}


@pytest.mark.parametrize(
    "response",
    [None, b"<html>", build_archive("100k")[:-30], build_archive("1m")],
    ids=["404", "HTML page", "truncated", "wrong archive"],
)
def test_failed_download_leaves_no_files(server, tmp_path, response):
    server.responses = [response, build_archive("100k")]
    with pytest.raises(rf.FileError, match="cannot download"):
        rf.datasets.movielens("100k")
    assert not list(tmp_path.iterdir())
    assert len(rf.datasets.movielens("100k").interactions) == 1


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("100k", (100_000, 943, 1682)), ("1m", (1_000_209, 6040, 3883)), ("latest-small", (100_836, 610, 9742))],
)
def test_real_datasets_have_the_expected_sizes(dataset_directory, name, sizes):
    dataset = rf.datasets.movielens(name, dataset_directory / f"ml-{name}")
    assert (len(dataset.interactions), dataset.interactions.n_users, dataset.interactions.n_items) == sizes
    assert dataset.features.titles[0] == "Toy Story (1995)"
