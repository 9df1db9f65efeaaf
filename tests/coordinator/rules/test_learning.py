"""What the models learn, what they must not learn, and what is shared between cameras."""

import gc
import re
import sys
from itertools import count

import numpy as np
import pytest

from common.config.site import Site
from common.geometry.calibration import Calibration
from common.protocol.messages import ViewMetadata
from coordinator.models import view_model
from coordinator.models.phases import PhaseSchedule
from coordinator.models.view_model import ModelRegistry
from coordinator.pipeline import SitePipeline
from edge.batcher import Batcher
from edge.records.observation import Observation
from tests.support.inputs import (
    analyze_paths,
    get_alert_kinds,
    interpolate_path,
    make_congestion_paths,
    make_crossing_path,
    make_customer_paths,
    make_standing_path,
    make_surge_paths,
    make_walking_paths,
)


def format_schedule_toml(*changes):
    return "".join(f'[[schedule]]\nphase = "{phase}"\nat = {at_s}\n' for at_s, phase in changes)


def make_zigzag_path(start_s):
    return interpolate_path(
        *((start_s + 2 * segment_index, segment_index, 0.3 + 3.4 * (segment_index % 2)) for segment_index in range(20)),
        rate_hz=2,
    )


def make_crowd_paths(person_count, **options):
    return make_walking_paths(person_count, **{"interval_s": 2, "rate_hz": 2} | options)


def test_learned_dwell_suppresses_alerts_only_at_its_position(tmp_path):
    alerts = analyze_paths(tmp_path, [*make_customer_paths(14), make_standing_path(1000, 40, x=4, rate_hz=2)])
    assert alerts[0].raised_s < 60
    assert [round(alert.x) for alert in alerts if alert.raised_s > 600] == [4]


@pytest.mark.slow
def test_dwell_far_above_typical_queue_duration_raises_an_alert(tmp_path):
    last_alert = analyze_paths(tmp_path, [*make_customer_paths(10), make_standing_path(800, 700, rate_hz=2)])[-1]
    assert last_alert.raised_s == pytest.approx(1400, abs=10)
    assert "People do wait here, but for about 4" in last_alert.reason


@pytest.mark.slow
def test_queue_extending_beyond_learned_position_raises_no_alert(tmp_path):
    queue_paths = [make_standing_path(800 + index, 50, x=10 - index, rate_hz=2) for index in range(6)]
    assert get_alert_kinds(analyze_paths(tmp_path, [*make_customer_paths(10), *queue_paths]), after_s=750) == []
    assert get_alert_kinds(analyze_paths(tmp_path, [*make_customer_paths(10), queue_paths[-1]]), after_s=750) == [
        "standing"
    ]


@pytest.mark.parametrize(
    "training_paths",
    [
        [make_standing_path(20, 3600, rate_hz=2)],
        [make_standing_path(20, 100, 9.4 + 0.2 * member, 1 + member % 3, 2) for member in range(7)],
        make_congestion_paths(20, 600, rate_hz=2),
        [make_standing_path(20 + 70 * index, 18, rate_hz=2) for index in range(20)],
    ],
    ids=["an hour of standing", "one group", "one congestion", "many brief stops"],
)
@pytest.mark.slow
def test_isolated_or_brief_dwells_do_not_make_standing_typical(tmp_path, training_paths):
    assert get_alert_kinds(
        analyze_paths(
            tmp_path, [*training_paths, *make_crowd_paths(3, start_s=3800), make_standing_path(4000, 40, rate_hz=2)]
        ),
        3900,
    ) == ["standing"]


@pytest.mark.slow
def test_dwells_below_typical_fraction_are_not_a_queue(tmp_path, monkeypatch):
    paths = [
        *make_customer_paths(10),
        *make_crowd_paths(300),
        make_standing_path(1300, 40, rate_hz=2),
        *make_crowd_paths(3, start_s=1000),
    ]
    assert get_alert_kinds(analyze_paths(tmp_path, paths), after_s=1300) == []
    monkeypatch.setattr(
        "coordinator.rules.dwell.TYPICAL_DWELL_FRACTION", 0.05
    )  # as if the crowd were 17 times as large
    assert get_alert_kinds(analyze_paths(tmp_path, paths), after_s=1300) == ["standing"]


@pytest.mark.slow
def test_learning_never_silences_congestion_or_stampede(tmp_path):
    paths = [
        path
        for index in range(8)
        for path in (*make_congestion_paths(20 + 700 * index, 40, 2), *make_surge_paths(200 + 700 * index, 10, 4, 2, 2))
    ]
    assert get_alert_kinds(analyze_paths(tmp_path, paths)) == ["congestion", "stampede"] * 8


@pytest.mark.slow
def test_dwell_is_learned_per_phase(tmp_path):
    site = format_schedule_toml((0, "half-time"), (900, "play"), (1200, "half-time"))
    alerts = analyze_paths(
        tmp_path,
        [*make_customer_paths(10), make_standing_path(1000, 90, rate_hz=2), make_standing_path(1300, 90, rate_hz=2)],
        site,
    )
    (late_alert,) = [alert for alert in alerts if alert.raised_s > 900]
    assert late_alert.raised_s < 1090
    assert "only at other times" in late_alert.reason


@pytest.mark.slow
def test_learned_queue_in_a_new_phase_raises_no_alert(tmp_path):
    queue_paths = [make_standing_path(1000 + index, 90, x=10 - index, rate_hz=2) for index in range(3)]
    assert (
        get_alert_kinds(
            analyze_paths(tmp_path, [*make_customer_paths(10), *queue_paths], format_schedule_toml((900, "half-time"))),
            after_s=900,
        )
        == []
    )


@pytest.mark.slow
def test_learned_surge_is_suppressed_only_for_its_camera_phase_and_size(tmp_path):
    site = format_schedule_toml((0, "half-time"), (3900, "play"))
    typical_surges = [path for index in range(5) for path in make_surge_paths(20 + 700 * index, rate_hz=2)]
    hall = [*typical_surges, *make_surge_paths(3500, 90, rate_hz=2), *make_surge_paths(4200, rate_hz=2)]
    background_paths = make_crowd_paths(300, interval_s=15)
    alerts = analyze_paths(
        tmp_path,
        site_toml=site,
        hall=hall + background_paths,
        gate=make_surge_paths(3000, rate_hz=2) + background_paths,
    )
    assert set(get_alert_kinds(alerts)) == {"surge"}
    raised = [(alert.camera, alert.raised_s // 100) for alert in alerts]
    assert raised == [("hall", 0), ("hall", 7), ("hall", 14), ("gate", 30), ("hall", 35), ("hall", 42)]


def test_rapid_inflow_into_empty_view_raises_surge(tmp_path):
    assert get_alert_kinds(
        analyze_paths(tmp_path, [*make_crowd_paths(2), *make_surge_paths(500, 17, window_s=1, rate_hz=2)])
    ) == ["surge"]


@pytest.mark.slow
def test_flow_reversal_raises_max_three_alerts_and_none_after_phase_change(tmp_path):
    paths = [
        *make_crowd_paths(100, one_way=True),
        *(make_crossing_path(400 + 2 * index, 1.3, index % 4, True, 2) for index in range(300)),
    ]
    assert 1 <= len(analyze_paths(tmp_path, paths)) <= 3
    assert analyze_paths(tmp_path, paths, format_schedule_toml((390, "exit"))) == []


def test_lanes_in_a_two_way_corridor_are_not_one_way(tmp_path):
    lanes = [
        make_crossing_path(2 * index, 1.3, 3 if index % 2 else 1, reverse=index % 2, rate_hz=2) for index in range(200)
    ]
    assert analyze_paths(tmp_path, [*lanes, make_crossing_path(380, 1.3, y=0.5, reverse=True, rate_hz=2)]) == []


@pytest.mark.slow
def test_repeated_outlier_path_raises_unusual_both_times(tmp_path):
    alerts = analyze_paths(
        tmp_path,
        [
            make_zigzag_path(1100),
            make_zigzag_path(1500),
            *make_crowd_paths(500),
            *make_crowd_paths(30, start_s=1100, interval_s=15),
        ],
    )
    assert [(alert.kind, alert.track) for alert in alerts] == [("unusual", "1"), ("unusual", "2")]
    assert 1130 < alerts[0].end_s < 1140
    assert re.search(r"unusual way, turning at every step, for \d+ s at hall.*none across the site", alerts[0].reason)


@pytest.mark.slow
def test_a_new_camera_raises_unusual_only_through_the_global_merge(tmp_path, monkeypatch):
    cameras = {"north": make_crowd_paths(200), "south": make_crowd_paths(200, seed=1), "new": [make_zigzag_path(500)]}
    assert [(alert.camera, alert.kind) for alert in analyze_paths(tmp_path, **cameras)] == [("new", "unusual")]
    get_camera_stages = SitePipeline.get_camera_stages

    def get_stages_with_isolated_models(pipeline, camera):
        pipeline.models = ModelRegistry()
        return get_camera_stages(pipeline, camera)

    monkeypatch.setattr(SitePipeline, "get_camera_stages", get_stages_with_isolated_models)
    assert analyze_paths(tmp_path, **cameras) == []


def test_queue_on_another_camera_does_not_suppress_standing(tmp_path):
    alerts = analyze_paths(tmp_path, kiosk=make_customer_paths(14), new=[make_standing_path(900, 40, rate_hz=2)])
    assert [(alert.camera, alert.kind) for alert in alerts if alert.raised_s > 600] == [("new", "standing")]


@pytest.mark.slow
def test_memory_and_cluster_count_stay_bounded_over_100_000_tracks():
    rng = np.random.default_rng(0)
    track_id_counter = count()
    batcher = Batcher("hall", None)
    pipeline = SitePipeline(Site(), PhaseSchedule(Site()), ModelRegistry())
    view = ViewMetadata(None, 1, 40)
    calibration = Calibration.from_matrix(np.diag([1 / 40, 1 / 40, 1]), "given")

    def count_blocks_after_batches(start_index, end_index):
        for time_s in range(4 * start_index + 4, 4 * end_index + 4, 4):
            track_ids = [next(track_id_counter) for _ in range(100)]
            start_px = rng.uniform(0, 2000, (100, 2))
            endpoints = (
                (time_s - np.resize([3, 1, 1, 1], 100), start_px),
                (np.full(100, time_s), start_px + rng.normal(0, 30, (100, 2))),
            )
            points = np.vstack(
                [
                    np.column_stack([track_ids, times_s, feet_px, np.zeros_like(feet_px)])
                    for times_s, feet_px in endpoints
                ]
            )
            observation = Observation(
                until_s=time_s, view=view, points=points, ended_track_ids=track_ids, calibration=calibration
            )
            pipeline.process_batch(batcher.build_batch(observation))
        gc.collect()
        return sys.getallocatedblocks()

    initial_block_count = count_blocks_after_batches(0, 400)
    final_block_count = count_blocks_after_batches(400, 1000)
    assert final_block_count - initial_block_count < 30_000  # One leaked object per track would be 60,000.
    assert 0 < max(map(len, pipeline.models.drain_changes().values())) <= view_model.MAX_CLUSTER_COUNT
