"""A decoded frame, and its conversions to the pixel formats that the pipeline uses."""

from dataclasses import dataclass, replace

import av
import cv2
import numpy as np
from av.video.plane import VideoPlane

from common.config.camera import CameraSettings
from common.geometry.arrays import ByteArray

# Formats with one byte per sample and separate Y, U and V planes, which are read from the decoder's buffers.
PLANAR_FORMATS = frozenset({"yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv444p", "yuvj444p"})
THUMBNAIL_SIZE = 128, 72  # Pixels. The smallest trackable person covers a few of them.
MAX_JPEG_WIDTH_PX = 960
JPEG_QUALITY = 70  # About 50 kB per snapshot.


@dataclass(frozen=True)
class Frame:
    """One frame of a camera. Pixels are converted on demand, so an unanalysed frame has no further cost."""

    av_frame: av.VideoFrame
    frame_number: int
    """Counts every frame, from 1."""
    time_s: float
    """Seconds from the input's start; strictly increasing."""
    is_corrupt: bool
    """Whether data loss may have corrupted the image. Such a frame must be used for neither alerts nor training."""
    size: tuple[int, int]
    """Width and height of the camera's reference image in pixels: its first frame, upright."""
    quarter_turns: int = 0
    """Anticlockwise quarter turns that make `av_frame` upright."""
    pixel_aspect: float = 1.0
    """A pixel's width over its height, in the upright image."""
    is_skipped: bool = False
    """Whether decoding was skipped. `av_frame` is then that of the previous frame."""

    @property
    def buffer_size_bytes(self) -> int:
        return sum(plane.buffer_size for plane in self.av_frame.planes)

    def apply_settings(self, settings: CameraSettings) -> Frame:
        """Return the frame with the rotation and pixel aspect of `settings`, for a source that declares neither."""
        if not (settings.rotation or settings.pixel_aspect):
            return self
        quarter_turns = -settings.rotation // 90
        pixel_aspect = settings.pixel_aspect or self.pixel_aspect
        if quarter_turns % 2:
            pixel_aspect **= -1
        return replace(
            self,
            size=rotate_size(self.size, quarter_turns),
            quarter_turns=(self.quarter_turns + quarter_turns) % 4,
            pixel_aspect=pixel_aspect,
        )

    def with_reference_size(self, size: tuple[int, int]) -> Frame:
        """Return the frame mapped to the reference `size` (pixels), for a stream whose resolution has changed."""
        if size == self.size:
            return self
        pixel_aspect = self.pixel_aspect * self.size[0] / size[0] * size[1] / self.size[1]
        return replace(self, size=size, pixel_aspect=pixel_aspect)

    def to_yuv_planes(self, size: tuple[int, int]) -> ByteArray:
        """Return Y, U and V, upright and each resized to `size`, as one contiguous (3, height, width) array."""
        width, height = rotate_size(size, self.quarter_turns)
        planes = np.empty((3, height, width), np.uint8)
        for plane, destination in zip(self._to_planar_frame().planes, planes, strict=True):
            _resize_plane(_get_plane_view(plane), destination)
        if self.quarter_turns:
            return np.ascontiguousarray(np.rot90(planes, self.quarter_turns, axes=(1, 2)))
        return planes

    def to_grey_thumbnail(self) -> ByteArray:
        """Return a cheap nearest-neighbour subsample of the luma plane, which is not rotated upright."""
        luma = _get_plane_view(self._to_planar_frame().planes[0])
        return np.asarray(cv2.resize(luma, THUMBNAIL_SIZE, interpolation=cv2.INTER_NEAREST), np.uint8)

    def to_bgr_image(self) -> ByteArray:
        """Return the BGR image, upright and at the reference size."""
        width, height = rotate_size(self.size, self.quarter_turns)
        bgr = self.av_frame.reformat(width, height, "bgr24", threads=1).to_ndarray()
        # Always a copy: callers draw on it, and a BGR source would otherwise expose the decoder's buffer.
        return np.array(np.rot90(bgr, self.quarter_turns), np.uint8, order="C")

    def to_jpeg(self) -> bytes:
        """Return the frame as a JPEG snapshot."""
        return encode_jpeg(self.to_bgr_image())

    def _to_planar_frame(self) -> av.VideoFrame:
        is_planar = self.av_frame.format.name in PLANAR_FORMATS
        return self.av_frame if is_planar else self.av_frame.reformat(format="yuv420p", threads=1)


def encode_jpeg(image: ByteArray) -> bytes:
    """Return the BGR `image` as a JPEG snapshot for an operator, at most `MAX_JPEG_WIDTH_PX` wide."""
    scale = min(1.0, MAX_JPEG_WIDTH_PX / image.shape[1])
    resized_image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", resized_image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()


def rotate_size(size: tuple[int, int], quarter_turns: int) -> tuple[int, int]:
    """Return `size` (width, height) after a rotation by `quarter_turns`."""
    return (size[1], size[0]) if quarter_turns % 2 else size


def _get_plane_view(plane: VideoPlane) -> ByteArray:
    """Return a view of the samples of `plane`, without the padding at the end of each row."""
    samples: ByteArray = np.frombuffer(plane, np.uint8)
    return samples.reshape(plane.height, plane.line_size)[:, : plane.width]


def _resize_plane(source: ByteArray, destination: ByteArray) -> None:
    """Resize `source` into `destination`, averaging the pixels that are merged.

    A bilinear step that shrinks by at most two skips no pixel, and at exactly two it is the mean of four. Repeated
    halving therefore matches INTER_AREA at a seventh of its cost (1920x1080 to 480x270).
    """
    height, width = destination.shape
    while source.shape[0] > 2 * height or source.shape[1] > 2 * width:
        half_size = max(width, (source.shape[1] + 1) // 2), max(height, (source.shape[0] + 1) // 2)
        source = np.asarray(cv2.resize(source, half_size), np.uint8)
    cv2.resize(source, (width, height), dst=destination)
