"""YAML as a bounded tree of text that remembers its lines.

Scalars stay text, for each setting's own parser: YAML's guesses would make the namespace `no` a
boolean and the label `1.10` the number 1.1.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

from ..errors import InputError
from ..text_files import as_text

MAX_BYTES = 1 << 20
MAX_DEPTH = 16
MAX_VALUES = 50_000  # with aliases expanded, so that a few lines cannot stand for millions
MAX_TEXT = 4096

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_PLAIN_TAGS = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|bool|seq|map)")
_TYPOGRAPHIC_QUOTES = ("\u2018", "\u2019", "\u201c", "\u201d", "\u201e")
# What YAML forbids, and the separators that it would take for line ends.
_UNREADABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")


@dataclass(frozen=True, slots=True)
class Node:
    line: int
    value: "str | tuple[Node, ...] | dict[str, Node] | None"
    weight: int = 1  # the values in it, and the characters of long ones
    height: int = 0


def parse_document(data: bytes, source: str) -> Node:
    """`source` names the file in errors."""
    if len(data) > MAX_BYTES:
        raise InputError(f"{source} is larger than 1 MiB", "Is it the right file?")
    text = _decoded(data, source)
    try:
        return _Builder(yaml.parse(text, _LOADER), source).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, source) from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise InputError(f"{source} is not valid YAML: {error}", "Check its escapes.") from None


def _decoded(data: bytes, source: str) -> str:
    try:
        text = as_text(io.BufferedReader(io.BytesIO(data))).read().lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = len((error.object[: error.start] + b".").splitlines())
        raise InputError(
            f"{source}:{line}: this is not {error.encoding.upper()} text", "Save the file as UTF-8."
        ) from None
    # To YAML, a tab is an error even on a line that holds nothing or only a comment.
    text = re.sub(r"(?m)^[ \t\xa0]+(?=#|$)", "", text)
    if odd := _UNREADABLE.search(text) or re.search(r"(?m)^[ -]*(?:\w+: ?)?\xa0", text):
        line = text.count("\n", 0, odd.start()) + 1
        raise InputError(
            f"{source}:{line}: there is an invisible character, U+{ord(odd[0][-1]):04X}",
            "Remove it, indent with plain spaces, and save the file as UTF-8.",
        )
    return text


def _syntax_error(error: yaml.MarkedYAMLError, text: str, source: str) -> InputError:
    lines = text.split("\n")
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    cause = f"{source}:{index + 1}: not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line != index:
        cause += f" ({error.context} from line {error.context_mark.line + 1})"
    if "nesting" in str(error.problem):  # newer parsers look far enough ahead to see it first
        return InputError(cause, f"Keep to {MAX_DEPTH} levels.")
    if re.match(r" *\t", lines[index]):
        return InputError(cause, "Indent with spaces, not tabs.")
    return InputError(cause, 'Check the indentation, and quote values that hold "*" or ": ".')


class _Builder:
    def __init__(self, events: Iterator[yaml.Event], source: str) -> None:
        self._events = events
        self._source = source
        self._anchors: dict[str, Node] = {}
        self._weight = 0

    def document(self) -> Node:
        root = Node(1, None)
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, 0)
                if root.value is None:
                    root = node
                elif node.value is not None:
                    raise self._error(node.line, "a second document starts", 'Remove the "---".')
        return root

    def _node(self, event: yaml.Event, depth: int) -> Node:
        assert isinstance(event, yaml.NodeEvent)
        line = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.AliasEvent):
            if not (node := self._anchors.get(event.anchor or "")):
                raise self._error(
                    line, f"*{event.anchor} is not an earlier anchor", "If it is a glob, quote it."
                )
            self._admit(line, depth + node.height, node.weight)
            return node
        if (tag := getattr(event, "tag", None)) and not _PLAIN_TAGS.fullmatch(tag):
            raise self._error(line, f"the tag {tag} means nothing here", "Remove it, or quote it.")

        before = self._weight
        self._admit(line, depth, 1)
        if isinstance(event, yaml.ScalarEvent):
            node = self._scalar(event, line)
        else:
            children = []
            while not isinstance(child := next(self._events), yaml.CollectionEndEvent):
                children.append(self._node(child, depth + 1))
            is_list = isinstance(event, yaml.SequenceStartEvent)
            node = Node(
                line,
                tuple(children) if is_list else self._mapping(children),
                self._weight - before,
                1 + max((child.height for child in children), default=-1),
            )
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _scalar(self, event: yaml.ScalarEvent, line: int) -> Node:
        text = event.value
        if len(text) > MAX_TEXT:
            raise self._error(line, "a value is too long", f"Keep to {MAX_TEXT} characters.")
        if not event.style and text.startswith(_TYPOGRAPHIC_QUOTES):
            raise self._error(line, "a value is in typographic quotes", 'Use plain ones: ".')
        self._admit(line, 0, len(text) // 32)
        is_null = not event.style and text in _NULLS
        return Node(line, None if is_null else text, 1 + len(text) // 32)

    def _mapping(self, children: list[Node]) -> dict[str, Node]:
        own: dict[str, Node] = {}
        for key, node in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key.value, str):
                raise self._error(key.line, "a key must be a word", "Is a template left in it?")
            if first := own.get(key.value):
                raise self._error(
                    key.line,
                    f'the key "{key.value}" is given twice, first on line {first.line}',
                    "Keep one of them.",
                )
            own[key.value] = Node(key.line, node.value, node.weight, node.height)
        if merge := own.pop("<<", None):
            for base in merge.value if isinstance(merge.value, tuple) else (merge,):
                if not isinstance(base.value, dict):
                    raise self._error(merge.line, "<< merges only mappings", "Write <<: *ANCHOR.")
                own = base.value | own
        return own

    def _admit(self, line: int, depth: int, weight: int) -> None:
        self._weight += weight
        if depth > MAX_DEPTH:
            raise self._error(line, "the nesting is too deep", f"Keep to {MAX_DEPTH} levels.")
        if self._weight > MAX_VALUES:
            raise self._error(
                line, "there are too many values", f"Keep to {MAX_VALUES:,}, aliases expanded."
            )

    def _error(self, line: int, cause: str, next_step: str) -> InputError:
        return InputError(f"{self._source}:{line}: {cause}", next_step)
