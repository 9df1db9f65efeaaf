"""A synthetic match day with ground truth: normal traffic, with injected events of every kind."""

import json
from itertools import cycle
from typing import NamedTuple

import numpy as np

import crowdwatch
from crowdwatch.synthetic import Corridor, SyntheticScene, write_video
from tests.support.evaluation.alerts import load_ground_truth, score_alerts
from tests.support.evaluation.crowds import EVENT_GENERATORS, generate_kiosk_queue, generate_normal_group

WARMUP_S = 900  # the truth files' `settle_s`; no event is injected before it
PHASE_SCHEDULE = [(0, "arrival"), (1800, "play"), (3300, "half-time"), (4200, "play"), (6000, "exit")]
DAY_DURATION_S = 7200
VIDEO_DURATION_S = 3600
RATE_TRANSITION_S = 240  # over which the arrival rate is interpolated between two phases
DIRECTION_CARRYOVER_S = 30  # for which a one-way flow continues into the next phase
PHASE_LEARNING_S = 600  # before which a phase has no `wrong_way` or `unusual` event, since both need a learned model
EVENT_INTERVAL_S = 300


class TrafficProfile(NamedTuple):
    """A camera's traffic, and the sampling rate (`rate_hz`) and position noise (`noise_m`) of its trajectories."""

    groups_per_minute: dict[str, float]
    """The arrival rate, by phase."""
    directions: dict[str, int]
    """The flow direction of every one-way phase."""
    kiosk_phases: tuple[str, ...]
    """The phases in which the kiosk has a queue."""
    rate_hz: float
    noise_m: float


def map_phases(arrival_value, play_value, half_time_value, exit_value):
    """Return the four arguments by phase name."""
    return {"arrival": arrival_value, "play": play_value, "half-time": half_time_value, "exit": exit_value}


TRAFFIC_PROFILES = {
    "concourse": TrafficProfile(map_phases(30, 8, 45, 50), {}, ("arrival", "half-time"), 10, 0.03),
    "food-court": TrafficProfile(map_phases(20, 10, 35, 20), {}, ("arrival", "play", "half-time"), 5, 0.05),
    "gate": TrafficProfile(map_phases(40, 4, 10, 60), {"arrival": 1, "exit": -1}, (), 5, 0.08),
    "ramp": TrafficProfile(map_phases(25, 12, 30, 40), map_phases(1, 1, 1, -1), (), 10, 0.05),
    "tunnel": TrafficProfile(map_phases(12, 3, 20, 25), {}, (), 2, 0.05),
}
CAMERA_PROFILES = {
    f"{side}-{name}": profile for side in ("north", "south") for name, profile in TRAFFIC_PROFILES.items()
}
VIDEO_PROFILE = TrafficProfile(map_phases(16, 8, 20, 20), {"play": 1}, ("arrival", "half-time"), 10, 0)


def generate_scenario(rng, profile, duration_s):
    """Return the people of `profile` over `duration_s` seconds, and the injected events in truth-file format."""
    people = []
    events = []
    kinds = cycle(rng.permutation(list(EVENT_GENERATORS)).tolist())
    end_times_s = [start_s for start_s, _ in PHASE_SCHEDULE[1:]] + [DAY_DURATION_S]
    previous_phase = "arrival"
    for (start_s, phase), end_s in zip(PHASE_SCHEDULE, np.minimum(end_times_s, duration_s), strict=True):
        people += _generate_phase_traffic(rng, profile, previous_phase, phase, start_s, end_s)
        first_event_s = max(start_s + EVENT_INTERVAL_S, WARMUP_S + 30)
        for time_s in range(first_event_s, end_s - 150, EVENT_INTERVAL_S):
            excluded_kinds = _find_excluded_kinds(profile, phase, time_s - start_s, events)
            kind = next(candidate for candidate in kinds if candidate not in excluded_kinds)
            event_people, (min_delay_s, max_delay_s) = EVENT_GENERATORS[kind](
                rng, time_s, profile.directions.get(phase)
            )
            people += event_people
            events.append({"kind": kind, "from_s": time_s + min_delay_s, "to_s": time_s + max_delay_s})
        previous_phase = phase
    return people, events


def _generate_phase_traffic(rng, profile, previous_phase, phase, start_s, end_s):
    """Return the normal traffic of `phase` from `start_s` to `end_s`, sampled in intervals of 10 s."""
    people = []
    transition_times_s = start_s, start_s + RATE_TRANSITION_S
    transition_rates = profile.groups_per_minute[previous_phase], profile.groups_per_minute[phase]
    for time_s in range(start_s, end_s, 10):
        groups_per_minute = np.interp(time_s, transition_times_s, transition_rates)
        direction = profile.directions.get(phase)
        if time_s < start_s + DIRECTION_CARRYOVER_S:
            direction = profile.directions.get(previous_phase, direction)
        for _ in range(rng.poisson(groups_per_minute / 6)):
            people += generate_normal_group(rng, time_s + rng.uniform(0, 10), direction)
    if phase in profile.kiosk_phases:
        people += generate_kiosk_queue(rng, start_s + DIRECTION_CARRYOVER_S, end_s)
    return people


def _find_excluded_kinds(profile, phase, phase_elapsed_s, previous_events):
    """Return the event kinds that are not detectable `phase_elapsed_s` seconds into `phase`."""
    excluded_kinds = set()
    if phase_elapsed_s < PHASE_LEARNING_S:
        excluded_kinds |= {"wrong_way", "unusual"}
    if phase not in profile.directions:
        excluded_kinds.add("wrong_way")
    # Only sparse traffic can be tripled by a surge, or outnumbered by the runners of a stampede.
    if profile.groups_per_minute[phase] > 20:
        excluded_kinds.add("surge")
    if profile.groups_per_minute[phase] > 30:
        excluded_kinds.add("stampede")
    # A repeated motion pattern is learned, and is then no longer anomalous.
    if any(event["kind"] == "unusual" for event in previous_events):
        excluded_kinds.add("unusual")
    return excluded_kinds


def write_ground_truth(source, events, duration_s):
    """Write the truth file of `source`, which lasts `duration_s` seconds and contains `events`."""
    truth = {"duration_s": duration_s, "settle_s": WARMUP_S, "expect": events}
    source.with_suffix(".truth.json").write_text(json.dumps(truth))


def write_tracks(directory, camera_name, profile, rng, duration_s):
    """Write `duration_s` seconds of `profile` to `directory` as `camera_name`, with ground truth. Return the path."""
    corridor = Corridor()
    people, events = generate_scenario(rng, profile, duration_s)
    tables = []
    for track_id, person in enumerate(people):
        first_sample_index = np.ceil(max(person.t[0], 0) * profile.rate_hz)
        times_s = np.arange(first_sample_index, person.t[-1] * profile.rate_hz) / profile.rate_hz
        x, y = person.interpolate_position(times_s)
        noisy_x, noisy_y = rng.normal((x, y), profile.noise_m)
        rows = np.column_stack([np.full_like(times_s, track_id), times_s, noisy_x, noisy_y])
        is_visible = corridor.is_in_view(x, y) & (times_s < duration_s)
        tables.append(rows[is_visible])
    path = directory / f"{camera_name}.csv"
    np.savetxt(path, np.concatenate(tables), "%d,%.2f,%.3f,%.3f", header="id,t,x,y", comments="")
    write_ground_truth(path, events, duration_s)
    return path


def write_scenario_video(directory, rng, duration_s):
    """Render `duration_s` seconds of `VIDEO_PROFILE` into `directory`, with ground truth. Return the video's path."""
    people, events = generate_scenario(rng, VIDEO_PROFILE, duration_s)
    path = directory / "filmed.mp4"
    write_video(SyntheticScene("filmed", Corridor(), people, duration_s), path)
    write_ground_truth(path, events, duration_s)
    return path


def evaluate_match_day(directory, sources):
    """Analyse `sources` in `directory` as one site with `PHASE_SCHEDULE`, and return the scorer's totals."""
    site_file = directory / "site.toml"
    schedule_tables = [f'[[schedule]]\nphase = "{phase}"\nat = {start_s}\n' for start_s, phase in PHASE_SCHEDULE]
    site_file.write_text("".join(schedule_tables))
    alerts = crowdwatch.analyze(sources, directory / "out", config=site_file, use_ray=False).alerts
    events_by_camera = {source.stem: load_ground_truth(source)["expect"] for source in sources}
    scored_alerts = [alert for alert in alerts if not _is_secondary_surge(alert, events_by_camera[alert.camera])]
    return score_alerts(scored_alerts, sources)


def _is_secondary_surge(alert, events):
    """Return whether `alert` is a `surge` caused by a congestion or stampede in `events`: correct, but not scored."""
    if alert.kind != "surge":
        return False
    crowd_events = [event for event in events if event["kind"] in ("congestion", "stampede")]
    return any(event["from_s"] - 10 <= alert.raised_s <= event["to_s"] for event in crowd_events)
