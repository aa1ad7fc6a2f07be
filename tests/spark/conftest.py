import os
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parent))  # for spark_support


@pytest.fixture(scope="session")
def scratch_directory(tmp_path_factory):
    """The parent of the driver's and the executors' local directories."""
    return tmp_path_factory.mktemp("spark-local")


@pytest.fixture(scope="session")
def spark(scratch_directory):
    """A cluster on loopback: two executor processes, with one core each."""
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    os.environ["SPARK_LOCAL_DIRS"] = str(scratch_directory)
    from pyspark.sql import SparkSession

    config = {"spark.ui.enabled": False, "spark.driver.host": "127.0.0.1", "spark.sql.shuffle.partitions": 2}
    session = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=config).getOrCreate()
    yield session
    session.stop()
