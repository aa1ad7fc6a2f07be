"""The optional packages that `recfast.spark` requires."""

from recfast.errors import import_optional

arrow, arrow_compute = (import_optional(name, "pyarrow", "recfast.spark") for name in ("pyarrow", "pyarrow.compute"))
pyspark, functions, arrow_types, cloudpickle = (
    import_optional(name, "pyspark", "recfast.spark")
    for name in ("pyspark", "pyspark.sql.functions", "pyspark.sql.pandas.types", "pyspark.cloudpickle")
)
