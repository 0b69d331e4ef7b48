"""What a file's machine code does: control flow, system calls, and where a probe is safe."""
