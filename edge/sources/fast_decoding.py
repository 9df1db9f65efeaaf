"""Reduces the decoding work for a video whose frames are heavily downscaled and analysed a few times a second."""

import av

# A larger frame is downscaled by 4 or more, which smooths block edges as the decoder's loop filter would.
# At a factor of 2, tracking accuracy falls by about two points without that filter.
PIXEL_COUNT_THRESHOLD = 1_440_000
MAX_DECODED_INTERVAL_S = 0.125  # Seconds between decoded frames; tracking a running person needs about this rate.
MAX_PENDING_PACKET_COUNT = 64  # Packets whose frames have not been output; a decoder buffers at most 16.


class FrameSkipper:
    """Skips the loop filter and non-reference frames. Skipped frames still count, and keep their timestamps."""

    def __init__(self, stream: av.VideoStream, *, has_timestamps: bool) -> None:
        """Configure the decoder of `stream`. Frames are skipped only if it `has_timestamps`."""
        self._codec = stream.cctx
        self._time_base_s = float(stream.time_base or 0)
        self._pending_pts: list[int] = []
        self._previous_pts: int | None = None
        is_large = self._codec.width * self._codec.height > PIXEL_COUNT_THRESHOLD
        if is_large:
            self._codec.options["skip_loop_filter"] = "all"
        self._set_skipping(is_large and has_timestamps and self._codec.name in ("h264", "hevc"))

    def record_packet(self, packet: av.Packet[av.VideoStream]) -> None:
        """Record the timestamp of `packet`. Call this before decoding it."""
        if self._is_skipping and packet.size:
            if packet.pts is None or len(self._pending_pts) >= MAX_PENDING_PACKET_COUNT:
                self._set_skipping(False)
            else:
                self._pending_pts.append(packet.pts)

    def pop_skipped_timestamps(self, av_frame: av.VideoFrame) -> list[int]:
        """Return the timestamps, in time base units, of the frames skipped just before `av_frame`."""
        previous_pts = self._previous_pts
        current_pts = av_frame.pts
        self._previous_pts = current_pts
        if not self._pending_pts or previous_pts is None or current_pts is None:
            return []
        skipped_pts = sorted(pts for pts in self._pending_pts if previous_pts < pts < current_pts)
        if current_pts >= previous_pts:
            self._pending_pts = [pts for pts in self._pending_pts if pts > current_pts]
        else:  # The timestamps were reset.
            self._pending_pts = []
        if skipped_pts and (current_pts - previous_pts) * self._time_base_s > MAX_DECODED_INTERVAL_S:
            self._set_skipping(False)
        return skipped_pts

    def _set_skipping(self, is_skipping: bool) -> None:
        self._is_skipping = is_skipping
        self._codec.skip_frame = "NONREF" if is_skipping else "DEFAULT"
