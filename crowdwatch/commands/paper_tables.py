"""The paper's tables: anomaly and cluster counts for each encoding and block size, and accuracy against labels."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from common.clustering.encodings import ENCODERS
from common.clustering.paper import Paper
from common.runtime.errors import CrowdwatchError
from coordinator.models.paper import PaperScorer, ScoredClusters
from crowdwatch.commands.labelled_ids import parse_labelled_ids, read_label_file
from edge.runners.recording import Recording
from edge.summaries.local_clusters import PaperSummariser

BLOCK_SIZES_PX = (8, 16, 32)


class PaperTableRow(NamedTuple):
    """One encoding and block size on one input. The fields with a default need labels, and count ids."""

    camera: str
    encoding: str
    block_px: int
    people: int
    clusters: int
    anomalies: int
    true_positives: int | None = None
    false_positives: int | None = None
    false_negatives: int | None = None
    true_negatives: int | None = None
    detection_accuracy: float | None = None
    false_positive_rate: float | None = None


def compute_table_rows(recording: Recording, paper: Paper, label_file: Path | None) -> list[PaperTableRow]:
    """Track `recording` once, then cluster and score its batches with `paper` at each encoding and block size.

    With a `label_file`, the rows also have accuracy metrics.
    """
    label_text = read_label_file(label_file) if label_file else ""
    batches = [batch for batch, _ in recording.iter_batches(paper)]
    if batches[-1].error:
        raise CrowdwatchError(batches[-1].error)
    rows = []
    for encoding in ENCODERS:
        for block_px in BLOCK_SIZES_PX:
            variant = replace(paper, encoding=encoding, block_px=block_px)
            summariser = PaperSummariser(variant)
            scorer = PaperScorer(variant)
            anomaly_count = 0
            for batch in batches:
                summarised_batch = msgspec.structs.replace(batch, summaries=summariser.update(batch))
                anomaly_count += len(scorer.process_batch(summarised_batch))
            scored_clusters = scorer.clusters_by_camera[recording.name]
            row = PaperTableRow(
                recording.name,
                encoding,
                block_px,
                len(scored_clusters.members),
                len(scored_clusters.clusters),
                anomaly_count,
            )
            if label_file:
                known_ids = {member.label for member in scored_clusters.members}
                labelled_ids = parse_labelled_ids(label_text, known_ids, path=label_file, camera_name=recording.name)
                row = _add_accuracy_metrics(row, scored_clusters, labelled_ids)
            rows.append(row)
    return rows


def format_table_lines(rows: list[PaperTableRow]) -> Iterator[str]:
    """Format the `rows` of one input: the anomaly counts first, then the other metrics in the same columns."""
    row_by_variant = {(row.encoding, row.block_px): row for row in rows}

    def format_line(label: str, block_px: int, field: str, format_spec: str) -> str:
        values = [getattr(row_by_variant[encoding, block_px], field) for encoding in ENCODERS]
        return f"  {label:8}" + "".join(format(value, format_spec) for value in values)

    yield rows[0].camera
    yield f"  {'Block':8}" + "".join(f"{encoding.upper():>6}" for encoding in ENCODERS)
    for block_px in BLOCK_SIZES_PX:
        yield format_line(f"{block_px} x {block_px}", block_px, "anomalies", "6")
    sections = [
        (f"Clusters of {rows[0].people} people", "clusters", "6"),
        ("Detection accuracy", "detection_accuracy", "6.0%"),
        ("False positive rate", "false_positive_rate", "6.0%"),
    ]
    for title, field, format_spec in sections:
        if getattr(rows[0], field) is not None:
            yield f"  {title}"
            for block_px in BLOCK_SIZES_PX:
                yield format_line(f"at {block_px} px", block_px, field, format_spec)


def _add_accuracy_metrics(row: PaperTableRow, scored_clusters: ScoredClusters, positive_ids: set[str]) -> PaperTableRow:
    flagged_ids = {
        member.label for member in scored_clusters.members if scored_clusters.is_anomalous(member.cluster_index)
    }
    negative_ids = {member.label for member in scored_clusters.members} - positive_ids
    true_positive_count = len(flagged_ids & positive_ids)
    false_positive_count = len(flagged_ids & negative_ids)
    return row._replace(
        true_positives=true_positive_count,
        false_positives=false_positive_count,
        false_negatives=len(positive_ids - flagged_ids),
        true_negatives=len(negative_ids - flagged_ids),
        detection_accuracy=round(true_positive_count / len(positive_ids), 4),
        false_positive_rate=round(false_positive_count / len(negative_ids), 4) if negative_ids else None,
    )
