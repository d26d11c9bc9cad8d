"""Tables: their files, their columns, and what in them would give the labels away."""
