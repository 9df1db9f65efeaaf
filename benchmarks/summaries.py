"""Edge clustering against central clustering on a real station hall: bytes transmitted, and anomaly ranking."""

from tests.support.evaluation.environment import DATA_DIRECTORY
from tests.support.evaluation.summaries import (
    CAMERA_COUNT,
    RAREST_COUNT,
    compare_with_central_clustering,
)


def main():
    """Print the compression ratio, the ranking overlap and the calibration of the rarity estimates."""
    result = compare_with_central_clustering(DATA_DIRECTORY / "concourse" / "grand-central.csv")
    compression_ratio = result.vector_bytes / result.summary_bytes
    print(
        f"{result.person_count:,} people on {CAMERA_COUNT} cameras produce {result.vector_bytes / 1000:.0f} kB of "
        f"vectors and {result.summary_bytes / 1000:.0f} kB of summaries ({compression_ratio:.1f}x)."
    )
    print(f"The merged and the central model agree on {result.rarest_overlap_count} of the {RAREST_COUNT} rarest.")
    for threshold, fraction in result.exceedance_fractions.items():
        print(f"Rated 1 in {threshold:,} or rarer: 1 in {1 / fraction:,.0f}.")
