"""perf.data: the file format of `perf record`, and of stored snapshots."""
