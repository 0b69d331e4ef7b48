"""What is normal for a trigger, and what made a slow call differ. Pure."""
