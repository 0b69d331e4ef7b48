"""Recording threads while they are inside calls, and making snapshots of the slow ones."""
