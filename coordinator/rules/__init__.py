"""The default method's rules. Each alert kind has a module of the same name, which defines its `RULE`.

A person alert requires a behaviour above its threshold that the learned models classify as rare at that position.
The crowd rules use the tracks and, because tracking fails in a crush, the camera's regions.
"""

from importlib import import_module
from typing import get_args

from common.config.camera import AlertKind
from coordinator.rules.rule import Rule

RULES: dict[str, type[Rule]] = {kind: import_module(f"{__name__}.{kind}").RULE for kind in get_args(AlertKind)}
POLICIES = {kind: rule.policy for kind, rule in RULES.items()}
