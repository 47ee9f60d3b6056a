"""A trained model over HTTP, on Ray Serve."""
