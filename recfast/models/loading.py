"""Loading a saved model. docs/saved-models.md has the format."""

from typing import Any

from recfast.errors import FileError, RecfastError
from recfast.models.base import Model, set_fitted_model
from recfast.persistence.codec import Decoder
from recfast.persistence.container import read_container
from recfast.runtime.atomic_file import PathLike
from recfast.runtime.validation import check_threads
from recfast.serving.fitted_model import FittedModel


def load(path: PathLike, *, threads: int | None = None, mmap: bool = False) -> Model[Any]:
    """Load a model that `Model.save` wrote. Loading executes no code from the file.

    Args:
        path: The saved model.
        threads: The number of threads for loading and for the model; by default, one per available core.
        mmap: Whether to memory-map the file instead of reading it, so that processes share its arrays. While a mapped
            model is in use, replace the file only by a rename, as `save` does: overwriting it can crash the process.
    """
    threads = check_threads(threads)
    header, arrays = read_container(path, threads, mmap=mmap)
    try:
        decoder = Decoder(header["objects"], arrays, threads)
        model, fitted = decoder.decode(header["model"]), decoder.decode(header["state"])
        if not isinstance(model, Model) or not isinstance(fitted, FittedModel):
            raise TypeError("it holds no model")
        set_fitted_model(model, fitted)
    except (RecfastError, LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise FileError(f"{path} is corrupt: {type(error).__name__}: {error}") from None
    return model
