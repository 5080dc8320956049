"""Each user's top ten in Spark SQL, to Parquet: `top_spark_sql.py MASTER INPUT OUTPUT`."""

import sys

from pyspark.sql import SparkSession

QUERY = """
    SELECT user_id, to_json(transform(
        slice(array_sort(collect_list(struct(-n AS rank, item_id))), 1, 10),
        entry -> named_struct('item', entry.item_id, 'count', -entry.rank))) AS value
    FROM (SELECT user_id, item_id, count(*) AS n FROM events GROUP BY user_id, item_id)
    GROUP BY user_id
"""

if __name__ == "__main__":
    master, source, output = sys.argv[1:]
    spark = (
        SparkSession.builder.master(master).config("spark.sql.shuffle.partitions", 16).getOrCreate()
    )
    schema = "user_id string, item_id string, event string, timestamp string"
    # Spreading by user at once saves the second shuffle.
    spark.read.csv(source, schema, header=True).repartition("user_id").createTempView("events")
    spark.sql(QUERY).write.parquet(f"{output}/top")
