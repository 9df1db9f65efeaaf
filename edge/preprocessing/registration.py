"""Finds the transform between two images of a scene, however far the camera has turned between them."""

import cv2
import numpy as np

from common.geometry.arrays import ByteArray

MAX_KEYPOINT_COUNT = 1000
KEYPOINT_PATCH_SIZE_PX = 21  # small, because the analysed frames are
KEYPOINT_CONTRAST_THRESHOLD = 7  # grey levels; a corridor has little texture
REPROJECTION_THRESHOLD_PX = 2.0
MIN_INLIER_COUNT = 20  # unrelated images have fewer than half as many


def compute_view_shift_ratio(reference_luma: ByteArray, luma: ByteArray) -> float | None:
    """Return how far the scene has moved from `reference_luma` to `luma`, as a fraction of the frame.

    It is the mean displacement of the keypoints that one similarity transform explains, so another resolution gives 0.
    Return None without such a transform: the camera may be turned away, but a crowd or darkness has the same effect.
    """
    detector = cv2.ORB.create(
        MAX_KEYPOINT_COUNT,
        edgeThreshold=KEYPOINT_PATCH_SIZE_PX // 2,
        patchSize=KEYPOINT_PATCH_SIZE_PX,
        fastThreshold=KEYPOINT_CONTRAST_THRESHOLD,
    )
    reference_keypoints, reference_descriptors = detector.detectAndCompute(reference_luma, None)
    keypoints, descriptors = detector.detectAndCompute(luma, None)
    if min(len(reference_keypoints), len(keypoints)) < MIN_INLIER_COUNT:
        return None
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(reference_descriptors, descriptors)
    if len(matches) < MIN_INLIER_COUNT:
        return None
    reference_points_px = np.array([reference_keypoints[match.queryIdx].pt for match in matches])
    points_px = np.array([keypoints[match.trainIdx].pt for match in matches])
    transform, inlier_mask = cv2.estimateAffinePartial2D(
        reference_points_px, points_px, ransacReprojThreshold=REPROJECTION_THRESHOLD_PX
    )
    if transform is None or inlier_mask.sum() < MIN_INLIER_COUNT:
        return None
    inliers_px = reference_points_px[inlier_mask.ravel() > 0]
    transformed_px = inliers_px @ transform[:, :2].T + transform[:, 2]
    shifts = transformed_px / luma.shape[::-1] - inliers_px / reference_luma.shape[::-1]
    return float(np.hypot(*shifts.T).mean())
