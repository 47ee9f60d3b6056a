"""What the frames of a fixed camera's video can do for each other: one background, one track and a steady picture."""
