"""Write docs/api.md from the signatures and docstrings of an explicit list of public names."""

import dataclasses
import functools
import inspect
import operator
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import recfast as rf

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
INTRODUCTION = """# API reference

<!-- Written by `python scripts/write_api.py`. Edit the docstrings. -->

Every name is under `recfast`. This page has the summary and parameters of each; `help()` has the rest.
[Spark](spark.md) describes `recfast.spark`.
"""
SECTIONS = {
    "Data": "Ids Interactions ItemFeatures read_interactions read_item_features data.guess_item_columns data.read_ids",
    "Splits": "split.at_random split.by_time split.k_fold split.leave_last_out",
    "Data sets": "datasets.Dataset datasets.movielens datasets.subscribers",
    "Models": "Model ALS BiasedMF BPR BuyAgain ContentBased EASE GraphFilter Hybrid ItemKNN Popularity UserKNN load",
    "Results": "Recommendations RankedItems Explanation Capabilities",
    "Evaluation": "evaluate Report compare Comparison Recommender tune Tuning",
    "Kernels": "top_k TopKIndex TopK accumulate_profiles sgd_epoch LCG default_threads show_progress simd_level "
    "simd_levels",
    "Errors": "RecfastError ColdStartError DivergenceError FileError InputError InputTypeError LimitError "
    "MissingDependencyError MissingFileError NotFittedError UnknownIdError UnsupportedError",
    "Supporting types": "data.Groups models.Loss models.Range evaluation.Interval evaluation.Row evaluation.Table "
    "evaluation.Trial evaluation.UserSample errors.Argument",
}
OPAQUE_TYPES = (rf.data.Groups,)  # users only pass these on


def get_public_object(name: str) -> Any:
    """Return the object with the dotted `name` under `recfast`."""
    return operator.attrgetter(name)(rf)


def list_members(cls: type) -> dict[str, Any]:
    """Return the public methods and properties of `cls`. Those that all models share belong to `Model`."""
    inherited = rf.Model.__mro__ if cls is not rf.Model else ()
    owners = [owner for owner in cls.__mro__ if owner.__module__.startswith("recfast") and owner not in inherited]
    members = {name: getattr(cls, name) for owner in owners for name in vars(owner) if not name.startswith("_")}
    return {
        name: member
        for name, member in members.items()
        if isinstance(member, property | functools.cached_property) or inspect.isroutine(member)
    }


def has_public_constructor(cls: type) -> bool:
    """Return whether users call `cls` itself."""
    return cls in (rf.LCG, rf.TopKIndex) or (issubclass(cls, rf.Model) and cls is not rf.Model)


def format_signature(name: str, function: Any) -> str:
    """Return the signature of `function`, without annotations."""
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    text = str(inspect.Signature([parameter for parameter in parameters if parameter.name != "self"]))
    return name + re.sub(r"<class 'numpy\.(\w+)'>", r"np.\1", text)


def format_docstring(value: Any, indent: str = "") -> str:
    """Return the first paragraph of the docstring of `value`, and its parameters or attributes as a list."""
    docstring = inspect.getdoc(value) or ""
    lines = [" ".join(docstring.split("\n\n")[0].split())]
    if section := re.search(r"^(?:Args|Attributes):\n((?:    .*\n?)+)", docstring, re.MULTILINE):
        for names, text in re.findall(r"^    (\w[\w, ]*): (.*(?:\n     .*)*)", section[1], re.MULTILINE):
            lines.append(f"{indent}- `{'`, `'.join(names.split(', '))}`: {' '.join(text.split())}")
    return "\n".join(lines) if indent else "\n\n".join(filter(None, [lines[0], "\n".join(lines[1:])]))


def format_members(cls: type) -> Iterator[str]:
    """Yield the fields of `cls`, and a list item for each method and property."""
    if dataclasses.is_dataclass(cls) or hasattr(cls, "_fields"):
        fields = [name for name in inspect.get_annotations(cls) if not name.startswith("_")]
        yield f"- Fields: {', '.join(f'`{name}`' for name in fields)}."
    for name, member in list_members(cls).items():
        label = format_signature(name, member) if inspect.isroutine(member) else name
        yield f"- `{label}`: {format_docstring(member, '  ')}"


def format_entry(name: str) -> str:
    """Return the part of the page for one public `name`."""
    value = get_public_object(name)
    if inspect.isfunction(value):
        return f"### `{format_signature(name, value)}`\n\n{format_docstring(value)}\n"
    if issubclass(value, Exception):
        return f"- `{name}({', '.join(base.__name__ for base in value.__bases__)})`: {format_docstring(value, '  ')}"
    heading = f"### `{format_signature(name, value) if has_public_constructor(value) else name}`"
    members = "" if value in OPAQUE_TYPES else "\n".join(format_members(value))
    return "\n\n".join(filter(None, [heading, format_docstring(value), members and "Members:", members])) + "\n"


def build_page() -> str:
    """Return the text of docs/api.md."""
    parts = [INTRODUCTION]
    for title, names in SECTIONS.items():
        parts += [f"## {title}\n", *map(format_entry, names.split())]
    return "\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(build_page(), encoding="utf-8")
