"""A process that runs many commands with one start of Spark: a line of JSON in, and one out."""

import json
import sys

from tests.driving import cli_here


def _each(sequence):
    return [sequence.apply(index) for index in range(sequence.size())]


def cluster():
    """What Spark itself has on record, which is what its UI would show."""
    from pyspark.sql import SparkSession

    spark = SparkSession.getActiveSession()
    executors = _each(spark.sparkContext._jsc.sc().statusStore().executorList(True))
    queries = _each(spark._jsparkSession.sharedState().statusStore().executionsList())
    return {
        "tasks": {each.id(): each.completedTasks() for each in executors},
        "addresses": [each.hostPort() for each in executors],
        "ui": spark.sparkContext.uiWebUrl,
        "settings": spark.sparkContext.getConf().toDebugString(),
        "plans": "\n".join(each.physicalPlanDescription() for each in queries),
    }


def main():
    for line in sys.stdin:
        if arguments := json.loads(line):
            result = cli_here(*arguments)
            print(json.dumps([result.returncode, result.stdout, result.stderr]), flush=True)
        else:
            print(json.dumps(cluster()), flush=True)
