"""The published method's parameters, and its step 4: a finished trajectory becomes a vector."""

import math
from dataclasses import dataclass

from common.clustering.encodings import ENCODERS, SparseVector, compute_block_visits
from common.runtime.errors import CrowdwatchError
from common.trajectories.trajectory import FOOT_COLUMNS, Trajectory


@dataclass(frozen=True, kw_only=True)
class Paper:
    """The method of Yang and others (2016), with its published values."""

    encoding: str = "fr2"
    block_px: int = 8
    """The side of a block. For inputs in metres a pixel is 2.5 cm, so 8 pixels are 0.2 m."""
    w: float = 5.0
    """The radius of a cluster. Raising it makes fewer, coarser clusters."""
    tau: float | None = None
    """Centres closer than this merge; half of `w` unless given."""
    k: int = 3
    """The number of nearest centres that a score averages."""
    psi: float = 1.0
    """The standard deviations above the mean score at which a cluster is anomalous. Raising it flags fewer people."""

    def __post_init__(self) -> None:
        if self.encoding not in ENCODERS:
            raise CrowdwatchError(f"The encoding must be one of {', '.join(ENCODERS)}, not {self.encoding!r}.")
        for name, value, minimum in [
            ("block", self.block_px, 1),
            ("w", self.w, 0),
            ("tau", self.merge_distance, 0),
            ("k", self.k, 1),
            ("psi", self.psi, 0),
        ]:
            if not minimum <= value < math.inf:
                raise CrowdwatchError(f"{name} must be a number of at least {minimum}, not {value}.")

    @property
    def merge_distance(self) -> float:
        return self.w / 2 if self.tau is None else self.tau

    def encode_trajectory(self, trajectory: Trajectory, *, fps: float) -> SparseVector:
        """Return the feature vector of `trajectory`, resampled to `fps` frames per second."""
        foot_points_px = trajectory.resample_to_frames(fps)[:, FOOT_COLUMNS]
        visits = compute_block_visits(foot_points_px, block_size=self.block_px)
        return ENCODERS[self.encoding](visits)

    def __str__(self) -> str:
        return (
            f"the published method: {self.encoding.upper()}, blocks of {self.block_px} pixels, "
            f"w = {self.w:g}, tau = {self.merge_distance:g}, K = {self.k}, psi = {self.psi:g}"
        )
