"""Fleet queries on Apache Spark: DuckDB's SQL and the views are translated, and executors read."""
