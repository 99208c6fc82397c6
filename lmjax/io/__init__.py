"""Files, buckets, caches and processes."""
