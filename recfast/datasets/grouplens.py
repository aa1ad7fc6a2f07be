"""The MovieLens ratings, made by GroupLens at the University of Minnesota."""

import os
from pathlib import Path
from typing import Any

from recfast.data import ItemFeatures, read_interactions
from recfast.data.readers.items import read_item_columns
from recfast.data.readers.source import FileOptions
from recfast.datasets.dataset import Dataset
from recfast.errors import MissingFileError
from recfast.runtime.atomic_file import PathLike
from recfast.runtime.validation import check_choice

URL = "https://files.grouplens.org/datasets/movielens"
FILES = {
    "100k": ("u.data", "u.item"),
    "1m": ("ratings.dat", "movies.dat"),
    "latest-small": ("ratings.csv", "movies.csv"),
}
GENRES_100K = (
    *("unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime", "Documentary", "Drama"),
    *("Fantasy", "Film-Noir", "Horror", "Musical", "Mystery", "Romance", "Sci-Fi", "Thriller", "War", "Western"),
)
RATING_COLUMNS = ("user", "item", "rating", "time")


def movielens(name: str | None = "100k", path: PathLike | None = None) -> Dataset:
    """Load MovieLens "100k", "1m" or "latest-small", with genres and the TF-IDF of the titles as features.

    The data set `name` is read from the directory `path`, where `name=None` detects which one it is. Without `path`
    it is downloaded once into `RECFAST_CACHE`, by default `~/.cache/recfast`. GroupLens sets the terms of use, in
    the README of each data set.
    """
    if name is None and path is not None:
        name = next((name for name, (_, movies) in FILES.items() if Path(path, movies).exists()), None)
        if name is None:
            raise MissingFileError(f"{path} is not a MovieLens directory: it has no u.item, movies.dat or movies.csv")
    name = check_choice("name", str(name).removeprefix("ml-"), tuple(FILES))
    directory = _ensure_downloaded(name) if path is None else Path(path)
    ratings, movies = (directory / file for file in FILES[name])

    items = _read_movies(name, movies)
    # The text after " (" is the year, or the title in another language.
    short_titles = [(title or "").partition(" (")[0] for title in items["title"]]
    features = ItemFeatures.from_frame(
        items | {"words": short_titles}, "item", text="words", tags="genres", title="title"
    )
    names: tuple[str, ...] | None = None if name == "latest-small" else RATING_COLUMNS
    if name == "1m" and not ratings.exists() and (directory / "ratings.tsv").exists():  # a copy without timestamps
        ratings, names = directory / "ratings.tsv", RATING_COLUMNS[:3]
    return Dataset(read_interactions(ratings, names=names, catalogue=features.ids), features, items)


def _read_movies(name: str, path: Path) -> dict[str, list[Any]]:
    if name == "100k":
        names = ["item", "title", "released", "on_video", "url", *GENRES_100K]
        items = read_item_columns(path, None, ["title", *GENRES_100K], FileOptions("|", "latin-1", names))
        table = items.columns
        flags = zip(*(table[genre] for genre in GENRES_100K), strict=True)
        table["genres"] = [
            "|".join(genre for genre, flag in zip(GENRES_100K, row, strict=True) if flag == "1") for row in flags
        ]
    else:
        options = FileOptions("::", "latin-1", ["item", "title", "genres"]) if name == "1m" else FileOptions()
        items = read_item_columns(path, None, ["title", "genres"], options)
        table = items.columns
    return {"item": table[items.id_name][:], "title": table["title"], "genres": table["genres"]}


def _ensure_downloaded(name: str) -> Path:
    directory = Path(os.environ.get("RECFAST_CACHE") or Path.home() / ".cache" / "recfast", f"ml-{name}")
    if not directory.is_dir():
        from recfast.datasets.download import download_directory  # urllib is slow to import

        download_directory(f"{URL}/ml-{name}.zip", directory, FILES[name])
    return directory
