"""The source order of a DataFrame's rows, as sort keys that survive a shuffle.

Spark assigns file splits to partitions by size, so partition order is not file order. The keys are added to the
analyzed plan next to its sources, and passed up through the operators that preserve a row's identity.
"""

import contextlib
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from recfast.data.interactions import Interactions
from recfast.data.pairs import drop_ignored_events, sort_events
from recfast.errors import InputError
from recfast.spark.dependencies import arrow, functions, pyspark

SOURCE, FILE, POSITION = ORDER_KEYS = ("recfast_source", "recfast_file", "recfast_position")

ORDERED_SOURCES = {"LocalRelation", "LogicalRDD", "ExternalRDD", "Range", "OneRowRelation"}
ROW_OPERATORS = {"Project", "Filter", "Generate", "SubqueryAlias", "View", "ResolvedHint", "CollectMetrics"}
POSITIONAL_OPERATORS = {"Sample", "GlobalLimit", "LocalLimit", "Offset"}
OPAQUE_OPERATORS = {"MapInPandas", "MapInArrow"}
SHUFFLE_OPERATORS = {"Repartition", "RepartitionByExpression", "RebalancePartitions", "Window", "Join"}


class AmbiguousOrderError(InputError):
    """The value of a (user, item) pair depends on a row order that is unknown."""


class OrderedFrame(NamedTuple):
    """A DataFrame with `ORDER_KEYS` appended, and those of them that are not constant."""

    frame: Any
    keys: tuple[str, ...]
    bypasses_cache: bool


def depends_on_row_order(roles: Iterable[str]) -> bool:
    """Whether row order matters: the last of equally timed ratings counts, and weights are a running total."""
    roles = set(roles)
    return "rating" in roles or (not roles.isdisjoint(("weight", "event_type")) and "time" not in roles)


def add_order_keys(frame: Any, value_indices: Iterable[int]) -> OrderedFrame | None:
    """Append the order of the rows that supply the columns at `value_indices`. Return None if it is unknown."""
    rewriter, plan = _PlanRewriter(frame.sparkSession), frame._jdf.queryExecution().analyzed()
    try:
        attribute_ids = _get_ids(plan.output())
        rewritten = rewriter.rewrite(plan, {attribute_ids[index] for index in value_indices}, allow_shuffle=True)
    except _UnknownOrderError:
        return None
    ordered = rewriter.to_frame(rewriter.project(_to_list(plan.output()), rewritten))
    bypasses_cache = bool(_get_cache_ids(frame) - _get_cache_ids(ordered))
    if bypasses_cache and not (plan.deterministic() and all(map(_has_unchanged_files, _to_list(plan.collectLeaves())))):
        return None  # recomputing would give other rows than the cached ones
    is_used = (rewriter.source_count > 1, rewriter.has_file_keys, True)
    return OrderedFrame(
        ordered, tuple(key for key, used in zip(ORDER_KEYS, is_used, strict=True) if used), bypasses_cache
    )


def sort_by_order_keys(table: Any) -> Any:
    """Sort an Arrow table by the `ORDER_KEYS` that it has, and drop them. `FILE` is dictionary-encoded."""
    keys = [key for key in ORDER_KEYS if key in table.column_names]
    if FILE in keys:
        files = table[FILE].combine_chunks()
        paths = np.array([unquote(uri) for uri in files.dictionary.to_pylist()], object)
        ranks = arrow.array(np.unique(paths, return_inverse=True)[1]).take(files.indices)
        table = table.drop_columns(FILE).append_column(FILE, ranks)
    return table.sort_by([(key, "ascending") for key in keys]).drop_columns(keys) if keys else table


def check_order_independent(events: Interactions) -> None:
    """Raise `AmbiguousOrderError` if reordering the rows of `events` could change the value of a pair."""
    if events.ratings is not None:
        events = drop_ignored_events(events.select(~np.isnan(events.ratings)))
    weights = events.weights if events.times is None else None
    if weights is not None and weights.min(initial=0) >= 0:
        weights = None
    if not len(events) or (events.ratings is None and weights is None):
        return
    order, pairs = sort_events(events, None)
    is_last = pairs.data
    pair_index = np.cumsum(is_last) - is_last
    conflicts = {}
    if events.ratings is not None:
        last_rows = order[is_last][pair_index]
        is_tied = True if events.times is None else events.times[order] == events.times[last_rows]
        description = "different ratings" + ("" if events.times is None else " at its latest time")
        conflicts[description] = is_tied & (events.ratings[order] != events.ratings[last_rows])
    if weights is not None:
        has_positive = np.bincount(pair_index, weights[order] > 0) > 0
        conflicts["both positive and negative weights"] = has_positive[pair_index] & (weights[order] < 0)
    for description, mask in conflicts.items():
        if mask.any():
            row = order[np.argmax(mask)]
            user, item = events.users[events.user_index[row]], events.catalogue[events.item_index[row]]
            raise AmbiguousOrderError(
                f"the pair (user {user!r}, item {item!r}) has {description}, and the row order of the frame is "
                "unknown. Pass a time= column that orders these rows, sort the frame with orderBy, or aggregate it "
                "to one row per pair."
            )


class _UnknownOrderError(Exception):
    """The plan has a source or an operator without a defined row order."""


class _KeyedPlan(NamedTuple):
    """A JVM logical plan, and its attributes for `ORDER_KEYS`."""

    plan: Any
    keys: list[Any]


class _PlanRewriter:
    """Adds `ORDER_KEYS` to an analyzed logical plan."""

    def __init__(self, session: Any) -> None:
        self._session, self._jvm = session, session._jvm
        self.source_count, self.has_file_keys = 0, False

    def rewrite(self, plan: Any, value_ids: set[int], allow_shuffle: bool) -> _KeyedPlan:
        """Add the keys of the source rows from which the attributes `value_ids` derive."""
        # The position is nondeterministic, which blocks filter pushdown, so it is added as high as possible.
        if _is_in_order(plan):
            return self._add_position(plan, functions.lit(""))
        if _is_file_scan(plan):
            self.has_file_keys = True
            return self._add_position(self._add_file_path(plan).plan, functions.col(FILE))
        name, children = plan.nodeName(), _to_list(plan.children())
        if name == "Union":
            return self._rewrite_union(plan, value_ids, allow_shuffle)
        if name == "Sort" and (allow_shuffle or not _is_local_sort(plan)):
            return self._rewrite_sort(plan, value_ids, allow_shuffle)
        if name == "Sample" and _is_local_sort(children[0]):  # randomSplit sorts only to be repeatable
            child = self.rewrite(children[0].child(), value_ids, allow_shuffle=False)
            return self._replace_child(plan, self._replace_child(children[0], child))
        if name not in ROW_OPERATORS | POSITIONAL_OPERATORS | SHUFFLE_OPERATORS:
            raise _UnknownOrderError
        if name in SHUFFLE_OPERATORS and not allow_shuffle:
            raise _UnknownOrderError
        # More columns can change a shuffle's row order, and so the rows that a sample or a limit selects.
        allow_shuffle &= name not in POSITIONAL_OPERATORS and all(
            expression.deterministic() for expression in _to_list(plan.expressions())
        )
        if name == "Project":
            expressions = [node for node in _to_list(plan.projectList()) if node.exprId().id() in value_ids]
            value_ids = {
                attribute_id for expression in expressions for attribute_id in _get_ids(expression.references().toSeq())
            }
        for index, child in enumerate(children):
            if name != "Join" or value_ids <= set(_get_ids(child.output())):
                return self._replace_child(plan, self.rewrite(child, value_ids, allow_shuffle), index)
        raise _UnknownOrderError

    def to_frame(self, plan: Any) -> Any:
        """Wrap a logical plan as a DataFrame."""
        dataset = self._jvm.org.apache.spark.sql.classic.Dataset.ofRows(self._session._jsparkSession, plan)
        return pyspark.sql.DataFrame(dataset, self._session)

    def project(self, expressions: list[Any], child: _KeyedPlan) -> Any:
        """Build the projection of `expressions` followed by the keys."""
        project_list = self._jvm.PythonUtils.toSeq([*expressions, *child.keys])
        return self._jvm.org.apache.spark.sql.catalyst.plans.logical.Project(project_list, child.plan)

    def _add_position(self, plan: Any, file: Any) -> _KeyedPlan:
        # Within one file, splits are assigned to partitions in order, so the position increases with the offset.
        columns = functions.lit(self.source_count), file, functions.monotonically_increasing_id()
        self.source_count += 1
        return self._append_columns(self.to_frame(plan), dict(zip(ORDER_KEYS, columns, strict=True)))

    def _add_file_path(self, plan: Any) -> _KeyedPlan:
        if plan.children().isEmpty():
            frame = self.to_frame(plan)
            return self._append_columns(frame, {FILE: frame.metadataColumn("_metadata")["file_path"]})
        return self._replace_child(plan, self._add_file_path(plan.child()))

    def _append_columns(self, frame: Any, columns: dict[str, Any]) -> _KeyedPlan:
        selected = frame.select("*", *(column.alias(name) for name, column in columns.items()))
        plan = selected._jdf.queryExecution().analyzed()
        return _KeyedPlan(plan, _to_list(plan.output().takeRight(len(columns))))

    def _replace_child(self, plan: Any, child: _KeyedPlan, index: int = 0) -> _KeyedPlan:
        if plan.nodeName() == "Project":
            return _KeyedPlan(self.project(_to_list(plan.projectList()), child), child.keys)
        children = _to_list(plan.children())
        children[index] = child.plan
        parent = plan.withNewChildren(self._jvm.PythonUtils.toSeq(children))
        # An outer join makes the keys nullable, so they are taken from the parent's output.
        attributes = dict(zip(_get_ids(parent.output()), _to_list(parent.output()), strict=True))
        if not all(key.exprId().id() in attributes for key in child.keys):
            raise _UnknownOrderError
        return _KeyedPlan(parent, [attributes[key.exprId().id()] for key in child.keys])

    def _rewrite_sort(self, plan: Any, value_ids: set[int], allow_shuffle: bool) -> _KeyedPlan:
        """Number the rows in sort order. Spark's sort is unstable, so the child's order breaks ties, if known."""
        with contextlib.suppress(_UnknownOrderError):
            child = self.rewrite(plan.child(), value_ids, allow_shuffle)
            path = functions.url_decode(functions.regexp_replace(FILE, r"\+", "%2B"))
            sorted_by_keys = self.to_frame(child.plan).orderBy(SOURCE, path, POSITION)
            key_order = sorted_by_keys._jdf.queryExecution().analyzed().order()
            stable_sort = plan.copy(plan.order().concat(key_order), True, child.plan, plan.hint())
            plan = self.project(_to_list(plan.output()), _KeyedPlan(stable_sort, []))
        return self._add_position(plan, functions.lit(""))

    def _rewrite_union(self, plan: Any, value_ids: set[int], allow_shuffle: bool) -> _KeyedPlan:
        indices = [index for index, attribute_id in enumerate(_get_ids(plan.output())) if attribute_id in value_ids]
        children = []
        for child in _to_list(plan.children()):
            child_ids = _get_ids(child.output())
            keyed = self.rewrite(child, {child_ids[index] for index in indices}, allow_shuffle)
            children.append(self.project(_to_list(child.output()), keyed))
        union = plan.withNewChildren(self._jvm.PythonUtils.toSeq(children))
        return _KeyedPlan(union, _to_list(union.output().takeRight(len(ORDER_KEYS))))


def _is_in_order(plan: Any) -> bool:
    """Whether (partition index, index in the partition) is already the source order."""
    name = plan.nodeName()
    if name in ORDERED_SOURCES:
        return True
    if name in ROW_OPERATORS | POSITIONAL_OPERATORS | OPAQUE_OPERATORS:
        return _is_in_order(plan.child())
    index = _get_file_index(plan)
    return index is not None and index.allFiles().size() <= 1


def _is_file_scan(plan: Any) -> bool:
    """Whether a plan reads files, and applies only operators that keep each row in its position."""
    if plan.nodeName() in ROW_OPERATORS:
        return _is_file_scan(plan.child())
    return plan.nodeName() == "LogicalRelation" and _get_class_name(plan.relation()) == "HadoopFsRelation"


def _is_local_sort(plan: Any) -> bool:
    return plan.nodeName() == "Sort" and not getattr(plan, "global")()


def _get_file_index(plan: Any) -> Any:
    """Return the file listing of a leaf, if it is in memory. Listing a catalog table can start a job."""
    if plan.nodeName() == "LogicalRelation" and _is_file_scan(plan):
        index = plan.relation().location()
        return index if _get_class_name(index) == "InMemoryFileIndex" else None
    return None


def _has_unchanged_files(leaf: Any) -> bool:
    """Whether every listed file of a leaf still exists, with the same size and modification time."""
    if (index := _get_file_index(leaf)) is None:
        return True
    configuration, files = index.hadoopConf(), _to_list(index.allFiles())

    def describe_file(status: Any) -> tuple[str, int, int]:
        return status.getPath().getName(), status.getLen(), status.getModificationTime()

    @functools.cache
    def list_directory(directory: Any) -> set[tuple[str, int, int]]:
        file_system = directory.getFileSystem(configuration)
        return set(map(describe_file, file_system.listStatus(directory))) if file_system.exists(directory) else set()

    return all(describe_file(status) in list_directory(status.getPath().getParent()) for status in files)


def _get_cache_ids(frame: Any) -> set[int]:
    """Identify the cached relations that a frame reads."""
    leaves = _to_list(frame._jdf.queryExecution().withCachedData().collectLeaves())
    get_identity = frame.sparkSession._jvm.System.identityHashCode
    return {get_identity(leaf.cacheBuilder()) for leaf in leaves if leaf.nodeName() == "InMemoryRelation"}


def _get_class_name(java_object: Any) -> str:
    return str(java_object.getClass().getSimpleName())


def _get_ids(attributes: Any) -> list[int]:
    return [attribute.exprId().id() for attribute in _to_list(attributes)]


def _to_list(sequence: Any) -> list[Any]:
    vector = sequence.toVector()
    return [vector.apply(index) for index in range(vector.size())]
