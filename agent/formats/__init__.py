"""Recordings on disk, to snapshots and back."""
