"""A slow call's life, from the kernel's first word of it to its one outcome. Pure."""
