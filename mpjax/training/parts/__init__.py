"""What a run is made of: models, objectives, optimisers, augmentation, and the user's own."""
