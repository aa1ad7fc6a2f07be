"""Item groups, such as product families or genres, which `max_per` limits."""

from dataclasses import dataclass, replace

import numpy as np

from recfast.data.features.encoders import Cells, LabelEncoder
from recfast.data.ids import Ids
from recfast.errors import InputError
from recfast.kernels.linalg.conversion import as_sparse
from recfast.kernels.linalg.matrices import CSRMatrix, stack_rows
from recfast.runtime.validation import FLOAT64


@dataclass(frozen=True, eq=False)
class Groups:
    """One column's labels, and an items x labels membership matrix. An item may have zero or more labels."""

    encoder: LabelEncoder
    members: CSRMatrix

    def __post_init__(self) -> None:
        if self.members.n_columns != len(self.encoder.labels):
            raise InputError("the group membership matrix must have one column per label")

    @classmethod
    def from_cells(cls, column: str, cells: Cells, separator: str | None = None) -> Groups:
        """Build the groups from the labels in `cells`, split at the regular expression `separator` if one is given."""
        return cls(*LabelEncoder(column, separator, []).fit_encode(cells))

    def concatenate(self, new: Groups) -> Groups:
        """Return these items followed by those of `new`, which may add labels."""
        known, added = (Ids(np.array(groups.encoder.labels, dtype=object)) for groups in (self, new))
        labels = known.union("labels", added)
        renumbered = replace(
            new.members, indices=labels.find("labels", added)[new.members.indices], n_columns=len(labels)
        )
        members = stack_rows(self.members, as_sparse("groups", renumbered.to_scipy(), FLOAT64))
        return Groups(replace(self.encoder, labels=labels[:]), members)
