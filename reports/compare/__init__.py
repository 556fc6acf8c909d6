"""Several runs together: columns, shards and baselines."""
