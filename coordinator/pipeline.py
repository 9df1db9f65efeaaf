"""The default method at the coordinator: each batch passes through each stage once, and then trains the models."""

import math
from collections.abc import Iterable
from dataclasses import replace

import msgspec

from common.clustering import features
from common.clustering.features import DWELL_SPACE, FLOW_SPACE, SITE_SPACE
from common.config.site import Site
from common.protocol.messages import Batch
from coordinator.alerts.manager import AlertManager
from coordinator.alerts.suppression import is_silenced
from coordinator.camera_stages import CameraStages
from coordinator.models.phases import PhaseSchedule
from coordinator.models.view_model import CAMERA_MOTION_MODEL, ModelRegistry
from coordinator.records.alerts import Alert
from coordinator.records.findings import Finding
from coordinator.rules import POLICIES
from coordinator.rules.context import RuleContext
from coordinator.rules.rule import Rule

TRAINING_COOLDOWN_S = 60.0  # tracks and dwells that end this soon after a crowd event are part of it


class SitePipeline:
    """Turns the batches of all cameras of `site` into alerts, and trains `models`.

    `phases` selects the model for each timestamp. `alerts` defaults to a manager without silences or history.
    """

    def __init__(
        self, site: Site, phases: PhaseSchedule, models: ModelRegistry, alerts: AlertManager | None = None
    ) -> None:
        self.phases = phases
        self.models = models
        self.alerts = alerts or AlertManager(site, POLICIES)
        self._site = site
        self._stages_by_camera: dict[str, CameraStages] = {}

    def apply_config(self, site: Site) -> None:
        """Switch to the configuration `site`, and discard the state of cameras that it does not enable."""
        self._site = site
        self.phases.configure_site(site)
        self.alerts.apply_config(site)
        for name in self._stages_by_camera.keys() - set(site.list_enabled_cameras()):
            del self._stages_by_camera[name]
        for name, stages in self._stages_by_camera.items():
            stages.settings = site.get_camera_settings(name)

    def get_camera_stages(self, camera_name: str) -> CameraStages:
        """Return the stages of `camera_name`, creating them on first use."""
        if camera_name not in self._stages_by_camera:
            self._stages_by_camera[camera_name] = CameraStages(camera_name, self._site.get_camera_settings(camera_name))
        return self._stages_by_camera[camera_name]

    def restore_camera(self, camera_name: str, batches: Iterable[Batch], *, last_monitored_s: float) -> None:
        """Rebuild the tracks of `camera_name` from its latest evaluated `batches`, and resume its open alerts.

        `last_monitored_s` is the Unix time at which the camera last evaluated frames.
        """
        stages = self.get_camera_stages(camera_name)
        has_person_alerts = any(
            alert.camera == camera_name and alert.end_s is None and alert.track is not None
            for alert in self.alerts.list_active_alerts()
        )
        people_by_label = stages.restore_tracks(batches, collect_people=has_person_alerts)
        self.alerts.restore_camera(
            camera_name, people_by_label, until_s=stages.last_batch_s, last_monitored_s=last_monitored_s
        )

    def process_batch(self, batch: Batch) -> list[Alert]:
        """Evaluate `batch`, then train on it. Return the alerts that change; see `AlertManager.finish_batch`."""
        stages = self.get_camera_stages(batch.camera)
        is_starting = batch.view.has_frames and batch.regions is None
        is_monitoring = not batch.fault and not is_starting

        # Camera health
        has_restarted = stages.is_new_epoch(batch)
        if has_restarted or stages.is_after_gap(batch) or not is_monitoring:
            self.alerts.mark_unobserved(batch.camera, has_restarted=has_restarted)
        self.alerts.update_faults(batch)
        is_view_trusted = not self.alerts.has_fault(batch.camera, "moved")

        # Tracks and measures
        stages.update_tracks(batch)
        stages.update_measures(batch, is_view_trusted=is_view_trusted)

        # Rules and alerts
        if is_monitoring:
            context = stages.build_context(batch, self.phases, self.models, is_view_trusted=is_view_trusted)
            crowd_findings = self._evaluate_crowd_rules(stages, context)
            self._update_open_alerts(stages, context)
            person_findings = self._evaluate_person_rules(stages, context)
            for finding in person_findings + crowd_findings:
                self.alerts.add_finding(context, self._score_finding(context, finding))
        changed_alerts = self.alerts.finish_batch(batch.camera)

        self._train_models(stages, batch, is_view_trusted=is_view_trusted)
        return changed_alerts

    def _evaluate_crowd_rules(self, stages: CameraStages, context: RuleContext) -> list[Finding]:
        """Return the crowd findings. These rules come first, because a crowd event inhibits the person rules."""
        open_alerts = self.alerts.list_open_alerts(context.batch.camera)
        stages.inhibitor.start_batch({entry.alert.kind for entry in open_alerts if not entry.alert.unobserved})
        findings = []
        for rule in stages.crowd_rules.values():
            findings += self._evaluate_rule(stages, context, rule)
            if rule.is_active:
                stages.inhibitor.record_active_kind(rule.kind)
                stages.last_biased_s |= dict.fromkeys(rule.biased_models, context.batch.until_s)
        return findings

    def _update_open_alerts(self, stages: CameraStages, context: RuleContext) -> None:
        """Continue or close each open alert, and record which people are, or were, part of one."""
        for open_alert in self.alerts.list_open_alerts(context.batch.camera):
            kind = open_alert.alert.kind
            rule = stages.crowd_rules.get(kind) or stages.person_rules[kind]
            if not _can_evaluate(rule, context):
                continue
            updated = self.alerts.update_alert(open_alert, rule.track_event(context, open_alert.event), context.batch)
            if updated.alert.end_s is not None:
                stages.inhibitor.record_closed_event(updated.policy, updated.event)
        for open_alert in self.alerts.list_open_alerts(context.batch.camera):
            stages.inhibitor.record_open_event(open_alert.alert.kind, open_alert.event)

    def _evaluate_person_rules(self, stages: CameraStages, context: RuleContext) -> list[Finding]:
        findings = []
        for rule in stages.person_rules.values():
            findings += self._evaluate_rule(stages, context, rule)
        stages.people.mark_evaluated()
        return findings

    def _evaluate_rule(self, stages: CameraStages, context: RuleContext, rule: Rule) -> list[Finding]:
        """Return the findings of `rule` that are not silenced, and record what inhibits the later rules."""
        if not _can_evaluate(rule, context):
            return []
        findings = []
        for finding in rule.evaluate(context):
            if not is_silenced(context, finding, rule.policy, self.alerts.silences.values()):
                findings.append(finding)
                stages.inhibitor.record_finding(finding)
        for inhibition in rule.drain_inhibitions():
            stages.inhibitor.record_inhibition(inhibition)
        return findings

    def _score_finding(self, context: RuleContext, finding: Finding) -> Finding:
        """Return a `finding` about a rare behaviour with its anomaly score in the site model; any other unchanged."""
        if finding.person is None or finding.one_in is None:
            return finding
        motion_vector = features.compute_motion_vector(finding.person.track.path, context.calibration)
        return replace(finding, score=self.models.compute_anomaly_score(context.phase, motion_vector))

    def _train_models(self, stages: CameraStages, batch: Batch, *, is_view_trusted: bool) -> None:
        """Train on the crowd rules' samples, and on the summaries of `batch` that represent typical use of the view."""
        for rule in stages.crowd_rules.values():
            for sample in rule.drain_training_samples():
                self.models.add_clusters(sample.key, [sample.cluster])

        motion_summaries = [
            msgspec.structs.replace(summary, model=CAMERA_MOTION_MODEL)
            for summary in batch.summaries
            if summary.model == SITE_SPACE
        ]
        for summary in batch.summaries + motion_summaries:
            depends_on_position = summary.model in (DWELL_SPACE, FLOW_SPACE)
            if depends_on_position and not is_view_trusted:
                continue
            if summary.start_s < stages.last_biased_s.get(summary.model, -math.inf) + TRAINING_COOLDOWN_S:
                continue
            if phase := self.phases.get_phase_during(summary.start_s, batch.until_s):
                self.models.merge_summary(phase, batch.camera, summary)


def _can_evaluate(rule: Rule, context: RuleContext) -> bool:
    return context.batch.calibration is not None or not rule.needs_scale
