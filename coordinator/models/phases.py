"""The phase of the day: arrival, play, half-time, exit, or any user-defined name. Each has separate models."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterable

from common.config.site import Site

DEFAULT_PHASE = "usual"  # until one is named
MIN_PHASE_OVERLAP_RATIO = 0.8  # of a summary's window that must lie in one phase, to train that phase's models


class PhaseSchedule:
    def __init__(self, site: Site, changes: Iterable[tuple[float, str]] = ()) -> None:
        """Combine the schedule of `site` with operators' `changes`, each a time in seconds and a phase."""
        self._operator_changes = dict(changes)
        self.configure_site(site)

    def configure_site(self, site: Site) -> None:
        """Rebuild the list of changes from the schedule of `site` and the operators' changes."""
        self._site = site
        spellings = {DEFAULT_PHASE: DEFAULT_PHASE}
        changes = [(-math.inf, DEFAULT_PHASE)]
        for entry in site.schedule:
            name = spellings.setdefault(_normalise_name(entry.phase), entry.phase)
            changes.append((entry.timestamp_s, name))
        changes.extend(self._operator_changes.items())
        self.fixed_names = set(spellings.values())
        """The phases that an operator cannot remove."""
        self.changes = sorted(changes, key=lambda change: change[0])

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for _, name in self.changes))

    def resolve_name(self, name: str) -> str:
        """Return the known phase that differs from `name` only in letter case or separators; otherwise `name`."""
        known_names = self.names
        if name in known_names:
            return name
        for known_name in known_names:
            if _normalise_name(known_name) == _normalise_name(name):
                return known_name
        return name

    def remove_phase(self, phase: str) -> None:
        """Remove the operators' changes to `phase`."""
        self._operator_changes = {at_s: name for at_s, name in self._operator_changes.items() if name != phase}
        self.configure_site(self._site)

    def set_phase(self, at_s: float, phase: str) -> None:
        """Record an operator's change to `phase` at `at_s` (seconds)."""
        self._operator_changes[at_s] = phase
        self.configure_site(self._site)

    def get_phase_at(self, time_s: float) -> str:
        """Return the phase in effect at `time_s` (seconds)."""
        return self.changes[self._find_change_index(time_s)][1]

    def get_phase_during(self, start_s: float, end_s: float) -> str | None:
        """Return the phase from `start_s` to `end_s` (seconds), or None if no phase covers enough of that interval."""
        margin_s = (1 - MIN_PHASE_OVERLAP_RATIO) * (end_s - start_s)
        for first_s, last_s in ((start_s, end_s - margin_s), (start_s + margin_s, end_s)):
            names = {
                name for _, name in self.changes[self._find_change_index(first_s) : self._find_change_index(last_s) + 1]
            }
            if len(names) == 1:
                return names.pop()
        return None

    def _find_change_index(self, time_s: float) -> int:
        return bisect_right(self.changes, time_s, key=lambda change: change[0]) - 1


def _normalise_name(phase: str) -> str:
    return re.sub(r"[\s_-]", "", phase.casefold())
