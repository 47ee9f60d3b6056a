"""Whether a store's poses are right, judged by its images. Needs no torch and no network."""
