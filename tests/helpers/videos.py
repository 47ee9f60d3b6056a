"""Writing and reading small videos, with PyAV alone."""

import av
import numpy as np


def record(path, images, codec="libx264", rate=25, rotation=0, **options):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate, {"g": "20", "crf": "4"} | options)
        if rotation:
            stream.set_display_rotation(rotation)
        for number, image in enumerate(images):
            if number == 0:
                stream.cctx.height, stream.cctx.width, _ = np.rot90(image, -rotation // 90).shape
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.rot90(image, -rotation // 90).copy(), "rgb24")))
        container.mux(stream.encode())
    return path


def watch(path):
    with av.open(path) as container:
        frames = list(container.decode(video=0))
        return np.stack([frame.to_ndarray(format="rgb24") for frame in frames]), [frame.time for frame in frames]
