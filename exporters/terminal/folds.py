"""Takes out the rows that add nothing to the answer. `--all-frames` skips all of it."""

from dataclasses import replace

from .. import attributes as names
from .rows import PASSES_ON, SMALLEST_SHARE, Row, merge, prune

_NOTABLE_INTERNAL = 0.1  # of the call, in the frame itself
_SCRAP = 0.02


def fold(root: Row) -> Row:
    """Changes the rows that it is given."""
    _fold_internals(root)
    _merge_scraps(root)
    root = prune(root)
    root.children = [_collapse(child) for child in root.children]
    return root


def is_inner_detail(row: Row, caller: Row, root: Row) -> bool:
    """The frame by which a program enters its runtime says what it asked for, and is no detail."""
    if not (row.is_internal and caller.is_internal) or caller is root:
        return False
    return row.own_time < root.duration * _NOTABLE_INTERNAL


def _fold_internals(root: Row) -> None:
    details = {
        id(child)
        for row in root.walk()
        for child in row.children
        if is_inner_detail(child, row, root)
    }
    for row in root.walk():  # which reads a row's children after this has replaced them
        kept, pending = [], row.children[::-1]
        while pending:
            child = pending.pop()
            if id(child) in details:
                pending += child.children[::-1]
            else:
                kept.append(child)
        row.children = merge(kept)


def _merge_scraps(root: Row) -> None:
    """Every wake-up and preemption leaves a little [runnable]. Only their sum can matter."""

    def is_scrap(row: Row) -> bool:
        is_plain = row.name == names.RUNNABLE and not row.first(names.WAIT_REASON)
        return is_plain and row.duration < root.duration * _SCRAP

    scraps = [row for row in root.walk() if row is not root and is_scrap(row)]
    total = sum(row.duration for row in scraps)
    is_visible = total >= root.duration * SMALLEST_SHARE
    if is_visible and len(scraps) == 1:
        return
    for row in root.walk():
        row.children = [child for child in row.children if not is_scrap(child)]
    if is_visible and scraps:
        spans = [span for row in scraps for span in row.spans]
        root.children.append(Row(names.RUNNABLE, spans, total, places=len(scraps)))


def _collapse(row: Row) -> Row:
    chain = [row]
    while len(chain[-1].children) == 1 and _continues(row, chain[-1].children[0]):
        chain += chain[-1].children
    children = [_collapse(child) for child in chain[-1].children]
    return replace(row, children=children, callees=chain[1:])


def _continues(first: Row, callee: Row) -> bool:
    return (
        first.is_function
        and callee.is_function
        and callee.duration >= first.duration * PASSES_ON
        and callee.folded == first.folded
        and callee.total(names.CALLS) == first.total(names.CALLS)
    )
