"""perf events, their rings, and the kernel's news of processes."""
