"""Reading events, item tables and lists of ids from files."""

from recfast.data.readers.events import read_interactions
from recfast.data.readers.guess import guess_item_columns
from recfast.data.readers.items import read_item_features
from recfast.data.readers.lists import read_ids

__all__ = ["guess_item_columns", "read_ids", "read_interactions", "read_item_features"]
