"""Runs the alerting methods on recordings, and scores their alerts against the truth files."""

import json
import math
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from msgspec.structs import replace

import crowdwatch
from common.config.camera import CameraSettings
from common.config.site import Site
from coordinator.models.phases import PhaseSchedule
from coordinator.models.view_model import ModelRegistry
from coordinator.pipeline import SitePipeline
from coordinator.rules import RULES
from coordinator.rules.crowd import CrowdRule
from edge.runners.recording import Recording
from tests.support.evaluation.environment import SCORER_SCRIPT, run_command


class FrozenModelRegistry(ModelRegistry):
    """A registry whose models stay empty."""

    def add_clusters(self, key, clusters):
        """Discard `clusters`."""


def load_ground_truth(source):
    """Return the parsed `.truth.json` file of the recording `source`."""
    return json.loads(source.with_suffix(".truth.json").read_text())


def collect_alerts(pipeline, batches):
    """Pass `batches` to `pipeline`, and return the latest version of every alert."""
    alerts_by_id = {}
    for batch in batches:
        for alert in pipeline.process_batch(batch):
            alerts_by_id[alert.id] = alert
    return list(alerts_by_id.values())


def run_default_method(source, output_directory):
    """Return the alerts of `source` with default settings, and write the results to `output_directory`."""
    return crowdwatch.analyze(source, output_directory).alerts


def run_thresholds_only(source, output_directory):
    """Return the alerts of `source` with the same rules, but no summaries or learning. `output_directory` is unused."""
    pipeline = SitePipeline(Site(), PhaseSchedule(Site()), FrozenModelRegistry())
    recording = Recording(path=source, name=source.stem, settings=CameraSettings())
    batches = (replace(batch, summaries=[]) for batch, _ in recording.iter_batches(None))
    return collect_alerts(pipeline, batches)


def run_published_method(source, output_directory):
    """Return the published method's alerts of `source`, matched leniently. Results go to `output_directory`.

    The method assigns no kind and reports only at the end of the input. So an `anomalous` track that overlaps an event
    in time and position counts as its detection, with the expected kind and times. Further such tracks are not false
    alerts for a crowd event. The remaining alerts first consume the truth file's `allow` counts.
    """
    truth = load_ground_truth(source)
    unmatched_alerts = crowdwatch.analyze(source, output_directory, method=crowdwatch.Paper()).alerts
    matched_alerts = []
    for event in truth["expect"]:
        candidates = [alert for alert in unmatched_alerts if _is_overlapping(event, alert)]
        if not candidates:
            continue
        x, y = event.get("near", (0, 0))
        end_s = event.get("open_until_s", event["to_s"])
        matched_alert = replace(candidates[0], kind=event["kind"], raised_s=event["from_s"], end_s=end_s, x=x, y=y)
        matched_alerts.append(matched_alert)
        is_crowd_event = issubclass(RULES[event["kind"]], CrowdRule)
        consumed_alerts = candidates if is_crowd_event else candidates[:1]
        unmatched_alerts = [alert for alert in unmatched_alerts if alert not in consumed_alerts]
    alerts_after_warmup = [alert for alert in unmatched_alerts if alert.end_s >= truth.get("settle_s", 0)]
    allowed_count = sum(truth.get("allow", {}).values())
    return matched_alerts + alerts_after_warmup[allowed_count:]


def _is_overlapping(event, alert):
    """Return whether `alert` overlaps `event` in time and, if `event` has a position, passes within its radius."""
    if "near" in event:
        is_within_radius = any(math.dist(position, event["near"]) <= event["radius"] for position in alert.path)
        if not is_within_radius:
            return False
    return alert.start_s <= event["to_s"] and alert.end_s >= event["from_s"]


def score_alerts(alerts, sources):
    """Score `alerts` against the truth files of `sources`. Return the totals, with per-file lines under `files`."""
    with TemporaryDirectory() as directory:
        Path(directory, "alerts.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(alerts))
        # Only the truth files are copied, so that the scorer does not evaluate tracking too.
        for source in sources:
            shutil.copy(source.with_suffix(".truth.json"), directory)
        input_paths = [Path(directory, source.name) for source in sources]
        *file_lines, totals_line = run_command(SCORER_SCRIPT, directory, *input_paths).splitlines()
    return json.loads(totals_line) | {"files": "\n".join(file_lines)}


def evaluate_method(method, sources):
    """Run `method` on each of `sources` separately, and return the combined totals of `score_alerts`."""
    alerts = []
    with TemporaryDirectory() as output_directory:
        for source in sources:
            alerts += method(source, output_directory)
    return score_alerts(alerts, sources)
