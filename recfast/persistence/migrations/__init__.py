"""Upgrades of a saved header. Each is a pure function from one version's header to the next; arrays are untouched."""

from typing import Any

from recfast.persistence.migrations import version_1

MIGRATIONS = {1: version_1.migrate_header}
"""By the version that each reads."""


def migrate_header(header: dict[str, Any], version: int) -> dict[str, Any]:
    """Return `header`, which has format `version`, in the current format."""
    while version in MIGRATIONS:
        header, version = MIGRATIONS[version](header), version + 1
    return header
