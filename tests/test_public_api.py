"""The API reference lists every public name, and public signatures use only exported types."""

import annotationlib
import dataclasses
import functools
import inspect
import runpy
import typing
from pathlib import Path

import pytest

import recfast as rf

ROOT = Path(__file__).parent.parent
SCRIPT = runpy.run_path(str(ROOT / "scripts/write_api.py"))
PUBLIC = {name: SCRIPT["get_public_object"](name) for names in SCRIPT["SECTIONS"].values() for name in names.split()}


def list_annotations(value):
    """Yield the annotations of a function, or of a class's public constructor, fields, methods and properties."""
    if inspect.isclass(value):
        if SCRIPT["has_public_constructor"](value):
            yield from list_annotations(value.__init__)
        for member in SCRIPT["list_members"](value).values():
            yield from list_annotations(member)
        if not (dataclasses.is_dataclass(value) or issubclass(value, tuple)):
            return
    elif isinstance(value, property | functools.cached_property):
        value = value.fget if isinstance(value, property) else value.func
    annotations = annotationlib.get_annotations(inspect.unwrap(value), format=annotationlib.Format.FORWARDREF)
    yield from (annotation for name, annotation in annotations.items() if not name.startswith("_"))


def list_classes(annotation):
    """Yield recfast's classes in an annotation, through aliases, unions and type arguments."""
    if isinstance(annotation, typing.TypeAliasType) and annotation.__module__.startswith("recfast"):
        yield from list_classes(annotation.__value__)
    origin = typing.get_origin(annotation) or annotation
    if inspect.isclass(origin) and origin.__module__.startswith("recfast"):
        yield origin
    for argument in annotation if isinstance(annotation, list) else typing.get_args(annotation):
        yield from list_classes(argument)


def test_the_reference_is_current():
    expected = SCRIPT["build_page"]()
    assert (ROOT / "docs/api.md").read_text(encoding="utf-8") == expected, "run python scripts/write_api.py"


@pytest.mark.parametrize(
    "module",
    [rf, rf.data, rf.split, rf.datasets, rf.models, rf.evaluation, rf.kernels],
    ids=lambda module: module.__name__,
)
def test_the_reference_lists_every_exported_name(module):
    exported = {name: getattr(module, name) for name in module.__all__}
    assert [name for name, value in exported.items() if callable(value) and value not in PUBLIC.values()] == []


@pytest.mark.parametrize("name", [name for name, value in PUBLIC.items() if value not in SCRIPT["OPAQUE_TYPES"]])
def test_every_type_in_a_public_signature_is_exported(name):
    classes = {cls for annotation in list_annotations(PUBLIC[name]) for cls in list_classes(annotation)}
    assert classes - set(PUBLIC.values()) == set()


def test_types_are_found_through_aliases():
    assert rf.Interactions in {
        cls for annotation in list_annotations(rf.Model.recommend) for cls in list_classes(annotation)
    }
