"""A module beside a method's, which must reach the workers with it."""


def pair_error(image, truth):
    return (image - truth).square().mean((1, 2, 3))
