"""The run folder: its name, records, lock and checkpoints."""
