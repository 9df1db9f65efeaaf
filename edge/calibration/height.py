"""Estimates a person's height in pixels at each image position, from the blobs of isolated walking people."""

from collections import deque

import numpy as np

from common.geometry.arrays import FloatArray
from edge.records.blobs import AREA, SILHOUETTE_IOU
from edge.records.detections import HEIGHT, MIN_PERSON_HEIGHT_PX, WIDTH, X, Y
from edge.records.height_map import RELATIVE_HEIGHT_STD, UPRIGHT_ASPECT_RATIO_RANGE, HeightMap

GRID_COLUMN_COUNT = 12  # samples are stored per grid cell, so that a busy position has no extra weight
MAX_SAMPLES_PER_CELL = 8
MIN_SAMPLE_COUNT = 5  # for a first fit
MIN_OVERHEAD_SAMPLE_COUNT = 25  # more are needed to conclude that no person appears upright
MIN_UPRIGHT_AREA_RATIO = 0.25  # of the blobs' area; less means an overhead view: even a crowd has isolated people
MAX_AREA_WEIGHT_RATIO = 3.0  # times the median blob, or a few blobs of a whole crowd would imply an overhead view
SAMPLES_PER_PERSON = 2.0  # the samples of one person are not independent, and together count as one
FRAGMENT_ODDS = 0.12  # that a blob is too short, against its being one person
MERGED_BLOB_ODDS = 0.03  # that it is too tall
SHORT_BLOB_WEIGHT = 0.25  # of a slightly short blob, relative to a slightly tall one
CANDIDATE_SLOPES = np.geomspace(0.06, 2.0, 24)  # pixels of height per row: cameras 30 m to 0.85 m above the ground
PRIOR_SLOPE = 0.3  # a camera 5.5 m above the ground
PRIOR_LOG_SLOPE_STD = 0.6
PRIOR_SLOPE_X_STD_RATIO = 0.02  # of the vertical slope; cameras are mounted level
MAX_ANCHOR_COUNT = 24  # of the blobs through which candidate lines pass
REFINEMENT_ITERATION_COUNT = 4
UPSIDE_DOWN_LOG_ODDS_THRESHOLD = 6.0  # for heights that decrease towards the bottom of the frame
REFIT_GROWTH_RATIO = 0.1  # of the samples so far must be added before the next fit
MIN_HEIGHT_RATIO = 0.55  # of the height of the shorter people sampled so far


class HeightEstimator:
    """Fits `height_map` to blobs from frames that are `frame_width_px` wide."""

    def __init__(self, *, frame_width_px: int) -> None:
        self._cell_size_px = frame_width_px / GRID_COLUMN_COUNT
        self._samples_by_cell: dict[tuple[int, int], deque[list[float]]] = {}
        self._added_sample_count = 0
        self._fitted_sample_count = 0
        self.height_map: HeightMap | None = None
        self.is_upside_down = False

    @property
    def samples(self) -> FloatArray:
        blobs = [blob for cell_samples in self._samples_by_cell.values() for blob in cell_samples]
        return np.array(blobs).reshape(-1, SILHOUETTE_IOU + 1)

    def add_samples(self, blobs: FloatArray) -> None:
        """Add `blobs` that may each be one whole person. Refits become less frequent as the samples accumulate."""
        for blob in blobs.tolist():
            cell = int(blob[X] / self._cell_size_px), int(blob[Y] / self._cell_size_px)
            self._samples_by_cell.setdefault(cell, deque(maxlen=MAX_SAMPLES_PER_CELL)).append(blob)
        self._added_sample_count += len(blobs)
        new_sample_count = self._added_sample_count - self._fitted_sample_count
        sample_capacity = GRID_COLUMN_COUNT**2 * MAX_SAMPLES_PER_CELL
        if new_sample_count > min(REFIT_GROWTH_RATIO * self._fitted_sample_count, sample_capacity):
            self._fitted_sample_count = self._added_sample_count
            self.height_map = self._fit_height_map(self.samples) or self.height_map

    def _fit_height_map(self, blobs: FloatArray) -> HeightMap | None:
        aspect_ratios = blobs[:, WIDTH] / blobs[:, HEIGHT]
        min_aspect_ratio, max_aspect_ratio = UPRIGHT_ASPECT_RATIO_RANGE
        is_upright = (aspect_ratios > min_aspect_ratio) & (aspect_ratios < max_aspect_ratio)
        areas_px = np.minimum(blobs[:, AREA], MAX_AREA_WEIGHT_RATIO * np.median(blobs[:, AREA]))
        is_overhead = areas_px[is_upright].sum() < MIN_UPRIGHT_AREA_RATIO * areas_px.sum()
        if is_overhead and len(blobs) >= MIN_OVERHEAD_SAMPLE_COUNT:
            # An underestimated size would turn walking into running, so it is taken from the larger blobs.
            size_px = float(np.sqrt(np.quantile(blobs[:, AREA], 0.8)))
            return HeightMap(size_px, 0.0, 0.0, is_upright=False)
        if is_upright.sum() < MIN_SAMPLE_COUNT:
            return None

        blobs = blobs[is_upright]
        heights_px = blobs[:, HEIGHT]
        # A fragment is small and seldom matches the silhouette, so it gets a low weight.
        weights = blobs[:, SILHOUETTE_IOU] ** 3 * np.sqrt(heights_px)
        weights = np.minimum(weights / np.quantile(weights, 0.9), 1) / SAMPLES_PER_PERSON
        log_odds, slope, predicted_px = _find_best_line(blobs[:, Y], heights_px, weights)
        inverted_log_odds, _, _ = _find_best_line(-blobs[:, Y], heights_px, weights)
        self.is_upside_down = inverted_log_odds > log_odds + UPSIDE_DOWN_LOG_ODDS_THRESHOLD

        height_map = _fit_plane(blobs, weights, slope, predicted_px)
        is_inlier = abs(np.log(heights_px / predicted_px)) < 2 * RELATIVE_HEIGHT_STD
        short_height_px = float(np.quantile(heights_px[is_inlier], 0.2))
        # The lower the camera, the nearer heads are to the horizon, where they would match small people.
        min_height_px = MIN_HEIGHT_RATIO * short_height_px * min(height_map.slope_y, 1.0)
        return height_map._replace(min_height_px=max(min_height_px, MIN_PERSON_HEIGHT_PX))


def _find_best_line(foot_y: FloatArray, heights_px: FloatArray, weights: FloatArray) -> tuple[float, float, FloatArray]:
    """Score lines of `heights_px` against `foot_y` through the samples with the highest `weights`.

    Return the best line's log odds, slope and predicted heights.
    """
    anchor_ranks = np.linspace(0, len(foot_y) // 2, min(len(foot_y), MAX_ANCHOR_COUNT)).astype(int)
    anchors = np.argsort(-weights, kind="stable")[anchor_ranks]
    row_offsets = foot_y - foot_y[anchors, None]
    # All lines are scored in single precision, which is three times as fast.
    slopes = CANDIDATE_SLOPES[:, None, None].astype(np.float32)
    single_heights_px = heights_px.astype(np.float32)
    line_heights_px = np.maximum(single_heights_px[anchors, None] + slopes * row_offsets.astype(np.float32), 1)
    z_scores = np.log(single_heights_px / line_heights_px) / RELATIVE_HEIGHT_STD
    inlier_odds = np.exp(-0.5 * np.minimum(z_scores**2, 50))
    outlier_odds = np.where(z_scores < 0, np.float32(FRAGMENT_ODDS), np.float32(MERGED_BLOB_ODDS))
    log_odds = np.log(inlier_odds + outlier_odds) @ weights
    log_odds -= 0.5 * (np.log(CANDIDATE_SLOPES / PRIOR_SLOPE)[:, None] / PRIOR_LOG_SLOPE_STD) ** 2
    slope_index, anchor_index = np.unravel_index(log_odds.argmax(), log_odds.shape)
    slope = float(CANDIDATE_SLOPES[slope_index])
    predicted_px = np.maximum(heights_px[anchors[anchor_index]] + slope * row_offsets[anchor_index], 1)
    return float(log_odds[slope_index, anchor_index]), slope, predicted_px


def _fit_plane(blobs: FloatArray, weights: FloatArray, slope: float, predicted_px: FloatArray) -> HeightMap:
    """Fit a plane to the `blobs` whose heights are near `predicted_px`, by reweighted relative least squares."""
    heights_px = blobs[:, HEIGHT]
    features = np.column_stack([np.ones(len(blobs)), blobs[:, X], blobs[:, Y]])
    # Two more rows regularise `slope_y` towards `slope`, and `slope_x` towards 0.
    slope_y_std = slope * PRIOR_LOG_SLOPE_STD / 2
    slope_x_std = PRIOR_SLOPE_X_STD_RATIO * slope
    prior_rows = np.array([[0, 0, 1 / slope_y_std], [0, 1 / slope_x_std, 0]])
    for _ in range(REFINEMENT_ITERATION_COUNT):
        z_scores = np.log(heights_px / predicted_px) / RELATIVE_HEIGHT_STD
        # A blob that lacks hair or shoes is slightly short, so short ones get a lower weight.
        sample_weights = weights * np.where(z_scores < 0, SHORT_BLOB_WEIGHT, 1)
        row_scales = np.sqrt(sample_weights) * np.exp(-0.25 * z_scores**2) / (RELATIVE_HEIGHT_STD * predicted_px)
        design_matrix = np.vstack([features * row_scales[:, None], prior_rows])
        targets = np.append(heights_px * row_scales, prior_rows[:, 2] * slope)
        coefficients = np.linalg.solve(design_matrix.T @ design_matrix, design_matrix.T @ targets)
        predicted_px = np.maximum(features @ coefficients, 1)
    intercept_px, slope_x, slope_y = coefficients.tolist()
    slope_deficit = max(float(CANDIDATE_SLOPES[0]) - slope_y, 0.0)
    intercept_px -= slope_deficit * float(blobs[:, Y].mean())
    return HeightMap(intercept_px, slope_x, slope_y + slope_deficit, is_upright=True)
