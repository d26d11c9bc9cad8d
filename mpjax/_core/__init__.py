"""What the mathematics stands on: one door for checks and types, and log-space primitives."""
