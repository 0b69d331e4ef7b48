"""The one place where a file that a person saved becomes text."""

import gzip
import io
import json


def as_text(stream: io.BufferedReader | gzip.GzipFile, errors: str = "strict") -> io.TextIOWrapper:
    """Reads UTF-8, UTF-16 and UTF-32, with any line ends."""
    return io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), errors)
