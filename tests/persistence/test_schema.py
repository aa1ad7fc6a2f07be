"""The schema against the classes that it describes, and the migrations."""

import copy
import inspect
import json

import pytest

import recfast as rf
from recfast.models.registry import MODELS
from recfast.persistence import container, schema
from recfast.persistence.migrations import MIGRATIONS, migrate_header

from support import FIXTURES


@pytest.mark.parametrize("stored_type", schema.TYPES_BY_TAG.values(), ids=schema.TYPES_BY_TAG)
def test_schema_stores_every_field(stored_type):
    assert schema.get_checked_attributes(stored_type.tag) == stored_type.get_attributes()


def test_missing_key_is_detected(monkeypatch):
    monkeypatch.setitem(schema.TYPES_BY_TAG, "partial", schema.StoredType("partial", rf.BuyAgain, "min_rating repeats"))
    with pytest.raises(TypeError, match=r"\['amounts', 'half_life'\]"):
        schema.get_checked_attributes("partial")


def test_every_public_model_is_registered():
    classes = {
        value for name in rf.__all__ if inspect.isclass(value := getattr(rf, name)) and issubclass(value, rf.Model)
    }
    assert {entry.cls for entry in MODELS} == classes - {rf.Model}


def test_every_earlier_version_has_migration():
    assert list(MIGRATIONS) == list(range(1, container.FORMAT_VERSION))


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("saved-models/1/**/*.recfast")), ids=lambda path: path.stem)
def test_migration_is_pure_and_produces_known_keys(path):
    content = path.read_bytes()
    header = json.loads(content[-container.PREAMBLE.unpack_from(content)[3] :])
    original, migrated = copy.deepcopy(header), migrate_header(header, 1)
    assert (header, migrated["arrays"]) == (original, original["arrays"])
    for entry in migrated["objects"]:
        assert entry["fields"].keys() <= schema.TYPES_BY_TAG[entry["type"]].get_attributes().keys()
