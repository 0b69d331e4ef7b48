"""From a profile to a trace of bounded size. Pure."""
