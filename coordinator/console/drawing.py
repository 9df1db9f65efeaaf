"""An operator's shapes on a camera's frame: validated like the site file, and three-way merged with it."""

from typing import Any, Self

import tomlkit
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from common.config.camera import CameraSettings, FloorPoint, Line, Polygon, PrintableName, Zone
from common.config.site_editor import format_camera_toml
from common.config.unit_check import NOT_METRES_MESSAGE, UnitCheck, has_implausible_scale
from common.protocol.messages import Batch
from common.runtime.errors import CrowdwatchError

UNIT_CHECK_BATCH_COUNT = 300  # batches: five minutes of tracks, against which floor points are validated
DRAWING_KEYS = ("masks", "floor_points", "zones", "lines")
SHAPE_NOUNS_BY_KEY = {"zones": "zone", "lines": "line"}


class Drawing(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    masks: list[Polygon] = []
    zones: dict[PrintableName, Zone] = {}
    lines: dict[PrintableName, Line] = {}
    floor_points: list[FloorPoint] = []

    @model_validator(mode="after")
    def _validate_as_camera_settings(self) -> Self:
        CameraSettings(masks=self.masks, zones=self.zones, lines=self.lines, floor_points=self.floor_points)
        return self

    @classmethod
    def from_settings(cls, camera: CameraSettings) -> Self:
        """Return the shapes in the settings `camera`."""
        return cls(**{key: getattr(camera, key) for key in DRAWING_KEYS})

    def validate_units(self, camera: str, recent_batches: list[Batch]) -> None:
        """Reject floor points of `camera` that are not in metres, based on the tracks in `recent_batches`."""
        settings = CameraSettings(floor_points=self.floor_points)
        calibration = settings.fit_calibration()
        if not calibration:
            return
        unit_check = UnitCheck(calibration)
        for batch in recent_batches:
            if batch.epoch == recent_batches[-1].epoch:  # An earlier epoch may have had another reference frame.
                unit_check.update(batch.points, batch.ended_track_ids)
        if unit_check.result == "wrong" or has_implausible_scale(settings):
            raise CrowdwatchError(f"Camera {camera}: {NOT_METRES_MESSAGE}.")

    def dump_explicit_fields(self) -> dict[str, Any]:
        """Return plain values, in which a zone or a line has only the keys that were given to it."""
        return self.model_dump(mode="json", include=set(DRAWING_KEYS), exclude_unset=True, exclude_none=True)

    def to_toml(self, camera: str, defaults: CameraSettings) -> str:
        """Return TOML for the body of the table of `camera`, given the site's `defaults`; empty if no key is needed."""
        values = self._build_site_file_values(defaults)
        body = format_camera_toml({key: value for key, value in values.items() if value is not None})
        if not body:
            return ""
        name = tomlkit.key(camera).as_string()
        return f"# Under [cameras.{name}], in place of its masks, floor points, zones and lines:\n{body}"

    def compute_changed_keys(self, previous: Drawing, defaults: CameraSettings) -> dict[str, Any]:
        """Return the site-file keys, with their new values, that differ from `previous`, given `defaults`."""
        previous_values = previous._build_site_file_values(defaults)
        return {
            key: value for key, value in self._build_site_file_values(defaults).items() if value != previous_values[key]
        }

    def _build_site_file_values(self, defaults: CameraSettings) -> dict[str, Any]:
        """Return each key's value. An empty one is None (omitted), unless it must override shapes in `defaults`."""
        explicit_fields = self.dump_explicit_fields()
        values: dict[str, Any] = {}
        for key in DRAWING_KEYS:
            if explicit_fields.get(key):
                values[key] = explicit_fields[key]
            elif getattr(defaults, key):
                values[key] = getattr(self, key)
            else:
                values[key] = None
        return values

    def describe_changes(self, previous: Drawing) -> list[str]:
        """Return one phrase each for what this drawing adds to, changes in and removes from `previous`."""
        added: list[str] = []
        changed: list[str] = []
        removed: list[str] = []
        for key, noun in SHAPE_NOUNS_BY_KEY.items():
            old_shapes = previous.dump_explicit_fields().get(key, {})
            new_shapes = self.dump_explicit_fields().get(key, {})
            for name, shape in new_shapes.items():
                if name not in old_shapes:
                    added.append(f"{noun} “{name}”")
                elif old_shapes[name] != shape:
                    changed.append(f"{noun} “{name}”")
            removed += [f"{noun} “{name}”" for name in old_shapes if name not in new_shapes]
        added += self._describe_masks_missing_from(previous)
        removed += previous._describe_masks_missing_from(self)
        if self.floor_points != previous.floor_points:
            if not previous.floor_points:
                added.append("the floor points")
            elif self.floor_points:
                changed.append("the floor points")
            else:
                removed.append("the floor points")
        items_by_verb = {"adds": added, "changes": changed, "removes": removed}
        return [f"{verb} {', '.join(items)}" for verb, items in items_by_verb.items() if items]

    def _describe_masks_missing_from(self, other: Drawing) -> list[str]:
        mask_count = sum(mask not in other.masks for mask in self.masks)
        if mask_count == 0:
            return []
        return ["a mask" if mask_count == 1 else f"{mask_count} masks"]


class Edit(Drawing):
    base: Drawing | None = None
    """The common ancestor for the merge. Without it, this drawing replaces the current one."""

    def merge_changes_into(self, current: Drawing) -> Drawing:
        """Return `current` with the changes from `base` to this drawing applied. Raise on a merge conflict."""
        if self.base is None:
            return self
        versions = [drawing.dump_explicit_fields() for drawing in (self.base, self, current)]
        removed_masks = [mask for mask in self.base.masks if mask not in self.masks]
        added_masks = [mask for mask in self.masks if mask not in self.base.masks + current.masks]
        floor_point_versions = [version.get("floor_points", []) for version in versions]
        merged: dict[str, Any] = {
            "masks": [mask for mask in current.masks if mask not in removed_masks] + added_masks,
            "floor_points": _merge_value("The floor points", *floor_point_versions),
        }
        for key, noun in SHAPE_NOUNS_BY_KEY.items():
            base_shapes, edited_shapes, current_shapes = (version.get(key, {}) for version in versions)
            merged[key] = {}
            for name in current_shapes | edited_shapes:
                shape = _merge_value(
                    f"The {noun} “{name}”", base_shapes.get(name), edited_shapes.get(name), current_shapes.get(name)
                )
                if shape:
                    merged[key][name] = shape
        try:
            return Drawing.model_validate(merged)
        except ValidationError as error:
            problem = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise CrowdwatchError(f"With what the site file has gained meanwhile: {problem}.") from None


def _merge_value(description: str, base: Any, edited: Any, current: Any) -> Any:
    """Return the three-way merge of `edited` and `current` from `base`. A conflict's error names `description`."""
    if edited == base:
        return current
    if current not in (base, edited):
        raise CrowdwatchError(f"{description} changed in the site file while you were drawing. Start again to see how.")
    return edited
