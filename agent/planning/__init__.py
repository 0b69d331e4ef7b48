"""From a trigger to the places in a file where its probes go. It runs in the sandbox."""
