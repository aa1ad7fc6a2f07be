"""Conversion between objects and a JSON header with arrays. Only the types of the schema can be built."""

import datetime
import math
from typing import Any

import numpy as np

from recfast.data.features.item_features import ItemFeatures
from recfast.data.ids import Ids
from recfast.data.packed_ids import PackedIds, PackedStrings
from recfast.errors import UnsupportedError
from recfast.feedback.training_data import TrainingData
from recfast.kernels.linalg.conversion import validate_csr
from recfast.kernels.linalg.matrices import CSRMatrix
from recfast.persistence.schema import TYPES_BY_CLASS, TYPES_BY_TAG, get_checked_attributes
from recfast.runtime.validation import Array, check_dtype


class Encoder:
    """Encodes values as JSON, indexing each array and object so that a shared one is stored once."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.objects: list[dict[str, Any]] = []
        # By `id`. Holding each value keeps its id from being reused.
        self._references: dict[int, tuple[object, dict[str, int]]] = {}

    def encode(self, value: Any) -> Any:
        """Return `value` as JSON. A type that JSON lacks becomes an object whose one key is its type tag."""
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self.encode(element) for element in value]
        if isinstance(value, tuple):
            return {"tuple": self.encode(list(value))}
        if isinstance(value, dict):
            return {"pairs": [[self.encode(key), self.encode(element)] for key, element in value.items()]}
        if isinstance(value, np.dtype):
            return {"dtype": value.name}
        if isinstance(value, datetime.timedelta):
            return {"seconds": value.total_seconds()}
        if id(value) not in self._references:
            self._references[id(value)] = value, self._store_value(value)
        return self._references[id(value)][1]

    def _store_value(self, value: Any) -> dict[str, int]:
        if isinstance(value, np.ndarray):
            self.arrays.append(value)
            return {"array": len(self.arrays) - 1}
        if isinstance(value, Ids) and value.are_strings:
            value = PackedIds.from_ids(value)
        if (stored_type := TYPES_BY_CLASS.get(type(value))) is None:
            name = type(value).__name__
            raise UnsupportedError(f"{name} cannot be saved, as it is not one of recfast's types: pickle it instead")
        fields = {key: getattr(value, attribute) for key, attribute in get_checked_attributes(stored_type.tag).items()}
        if isinstance(value, ItemFeatures) and value.titles is not None:
            fields["titles"] = PackedStrings.from_strings(value.titles)
        entry = {"type": stored_type.tag, "fields": {key: self.encode(field) for key, field in fields.items()}}
        self.objects.append(entry)
        return {"object": len(self.objects) - 1}


class Decoder:
    """Builds the objects in order, each from earlier ones, and validates the arrays that compiled code reads."""

    def __init__(self, objects: list[dict[str, Any]], arrays: list[Array], threads: int | None) -> None:
        self._arrays, self._threads = arrays, threads
        self._objects: list[Any] = []
        for entry in objects:
            fields = {name: self.decode(field) for name, field in entry["fields"].items()}
            self._objects.append(self._build_object(entry["type"], fields))

    def decode(self, value: Any) -> Any:
        """Return the value that `Encoder.encode` encoded as `value`."""
        if isinstance(value, list):
            return [self.decode(element) if isinstance(element, dict | list) else element for element in value]
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        decoders: dict[str, Any] = {
            "float": float,
            "tuple": lambda elements: tuple(self.decode(elements)),
            "pairs": lambda pairs: dict(self.decode(pairs)),
            "dtype": check_dtype,
            "seconds": lambda seconds: datetime.timedelta(seconds=seconds),
            "array": self._arrays.__getitem__,
            "object": self._objects.__getitem__,
        }
        return decoders[tag](content)

    def _build_object(self, tag: str, fields: dict[str, Any]) -> Any:
        if (stored_type := TYPES_BY_TAG.get(tag)) is None:
            raise TypeError(f"this version of recfast has no type {tag!r}; it may require a newer version")
        attributes = stored_type.get_attributes()
        arguments = {attributes[key]: value for key, value in fields.items()}
        if stored_type.takes_threads:
            arguments["threads"] = self._threads
        value = stored_type.cls(**arguments)
        if type(value) is Ids and (value.values.dtype not in (np.int64, np.uint64) or value.values.ndim != 1):
            raise TypeError("integer ids must be a one-dimensional array of 64-bit integers")
        if isinstance(value, TrainingData):
            for events in (value.event_log, value.sequences):
                if events is not None:
                    events.validate(*value.matrix.shape)
        return validate_csr(value) if isinstance(value, CSRMatrix) else value
