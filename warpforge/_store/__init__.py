"""Projects the journal into Arrow and Parquet, and opens the result."""
