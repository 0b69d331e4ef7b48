"""Which triggers a process gets."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import PurePosixPath

from ..config.rule import Match, Rule
from ..config.settings import Trigger
from .pod import PodMembership
from .process import Process, is_tailsnap, leads_to_executable

_CONTAINER_ID = re.compile(r"[0-9a-f]{12,64}")

Leads = Callable[[str, Process], bool]


def candidate_rules(
    rules: Iterable[Rule],
    process: Process,
    membership: PodMembership | None,
    leads: Leads = leads_to_executable,
) -> list[Rule]:
    """The rules that `process` meets, or would meet in some other cgroup."""
    # A pod's rules are not even tried on other processes: that may open paths in their roots.
    owners = ("", membership.pod.uid if membership and membership.container else "")
    found = [
        rule
        for rule in rules
        if rule.match.pod_uid in owners and _executable_holds(rule.match.executable, process, leads)
    ]
    return [] if found and is_tailsnap(process) else found


def triggers_in_place(
    rules: Iterable[Rule], process: Process, membership: PodMembership | None
) -> tuple[Trigger, ...]:
    """Of `candidate_rules`, the triggers of those that hold where the process is now."""
    return tuple(
        rule.trigger
        for rule in rules
        if _pod_holds(rule.match, membership) and _cgroups_hold(rule.match, process, membership)
    )


def any_glob(globs: Iterable[str], *texts: str) -> bool:
    return any(text == glob or _pattern(glob).match(text) for glob in globs for text in texts)


@lru_cache(maxsize=2048)  # fnmatch's own cache is large enough for pods to fill memory with
def _pattern(glob: str) -> re.Pattern[str]:
    return re.compile(fnmatch.translate(glob))


def _executable_holds(globs: tuple[str, ...], process: Process, leads: Leads) -> bool:
    return not globs or any(_is_executable(glob, process, leads) for glob in globs)


def _is_executable(glob: str, process: Process, leads: Leads) -> bool:
    if "/" not in glob:
        return any_glob([glob], *process.names)
    return any_glob([glob], process.executable) or (
        os.path.basename(glob) in process.names and leads(glob, process)
    )


def _pod_holds(match: Match, membership: PodMembership | None) -> bool:
    if not match.needs_pod:
        return True
    if membership is None:
        return False
    pod = membership.pod
    # A container that the pod's status does not list is its sandbox, or is about to be listed.
    # Only a named executable is reason to go in before it is.
    if not membership.container and not match.executable:
        return False
    return (not match.namespace or any_glob(match.namespace, pod.namespace)) and all(
        key in pod.labels and any_glob([glob], pod.labels[key]) for key, glob in match.labels
    )


def _cgroups_hold(match: Match, process: Process, membership: PodMembership | None) -> bool:
    cgroups = process.cgroups
    return (
        (not match.container or _container_holds(match.container, process, membership))
        and (not match.unit or any_glob(match.unit, *_unit_names(cgroups.units)))
        and (not match.cgroup or _cgroup_holds(match.cgroup, cgroups.paths))
    )


def _container_holds(
    globs: tuple[str, ...], process: Process, membership: PodMembership | None
) -> bool:
    if membership and membership.container and any_glob(globs, membership.container):
        return True
    prefixes = tuple(glob for glob in globs if _CONTAINER_ID.fullmatch(glob))
    return any(key.startswith(prefixes) for key in process.cgroups.container_ids)


def _unit_names(units: tuple[str, ...]) -> list[str]:
    """As for systemctl, "redis" is short for "redis.service"."""
    return [*units, *(unit.removesuffix(".service") for unit in units)]


def _cgroup_holds(globs: tuple[str, ...], paths: tuple[str, ...]) -> bool:
    """A group holds whatever is in the groups below it."""
    groups = [str(group) for path in map(PurePosixPath, paths) for group in (path, *path.parents)]
    rooted = (glob if glob.startswith(("/", "*")) else f"/{glob}" for glob in globs)
    return any_glob([glob.rstrip("/") or "/" for glob in rooted], *groups)
