"""Accuracy of the measures: against PedPy on the Jülich experiments, and against ground truth on video."""

from tests.support.evaluation.measures import (
    JAM_NAMES,
    JUELICH_EXPERIMENTS,
    VIDEO_NAMES,
    analyze_jam,
    compare_with_ground_truth,
    compare_with_pedpy,
    compute_head_count_error,
)


def main():
    """Print the density error, the crossing counts and the head count error."""
    for name in JUELICH_EXPERIMENTS:
        density_error, actual_count, expected_count = compare_with_pedpy(name)
        print(f"{name:26} density error {density_error:.1%}; {actual_count} crossings, and {expected_count} by PedPy")
    for name in VIDEO_NAMES:
        actual_counts, expected_counts = compare_with_ground_truth(name)
        print(f"{name:26} crossings {actual_counts}, ground truth {expected_counts}")
    for name in JAM_NAMES:
        print(f"{name:26} density error {analyze_jam(name)[1]:.1%}")
    print(f"{'mall':26} head count error {compute_head_count_error():.1f} people")
