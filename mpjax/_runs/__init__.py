"""What is stored of a run: its recipe, its folder and its checkpoints. Nothing here loads the trainer."""
