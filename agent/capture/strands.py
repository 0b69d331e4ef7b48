"""SHIM"""

from ...bpf.programs import Programs


def forget_goroutines(programs: Programs, pid: int) -> None:
    programs.strands.forget_coroutines(pid)
