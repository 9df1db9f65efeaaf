"""The background image: planar textures of the ground, wall, kiosk and pillar, warped into perspective."""

from dataclasses import dataclass

import cv2
import numpy as np

from common.geometry.arrays import ByteArray, FloatArray
from crowdwatch.synthetic.corridor import CORRIDOR_HALF_LENGTH_M, WALKWAY_Y_RANGE_M, WALL_Y_M, Colour, Corridor

TEXELS_PER_M = 64
OVERSAMPLING_FACTOR = 2  # the scenery is rendered this much larger and downscaled, to antialias distant tiles
SCENERY_LENGTH_M = 2 * (CORRIDOR_HALF_LENGTH_M + 3)  # of the ground and the wall: enough to fill the frame
GROUND_DEPTH_M = 15.0
WALL_HEIGHT_M = 6.0
TILE_SIZE_M = 1.0
GATES_X_M = (-14.5, -7.0, 0.5, 14.0)  # left edges
GATE_SIZE_M = (2.8, 2.5)  # width and height
KIOSK_X_M = 5.2  # left edge
KIOSK_SIZE_M = (4.6, 3.0)  # width and height
COUNTER_SIZE_M = (0.7, 1.0)  # depth and height
PILLAR_Y_M = -0.9
PILLAR_WIDTH_M = 0.7
GROUND_REFLECTANCE = 0.2  # weight of the wall's reflection in the ground's colour, at the base of the wall
WHITE = (244, 246, 246)
DARK_GREY = (46, 40, 38)
LIGHT_GREY = (196, 203, 208)
AMBER = (64, 196, 246)


@dataclass(frozen=True, eq=False)
class Pillar:
    """An occluder: the `mask` of the background `image` that is redrawn over people beyond `depth_m`."""

    image: ByteArray
    mask: ByteArray
    depth_m: float

    def draw(self, frame: ByteArray) -> None:
        """Copy the pillar's pixels into `frame`."""
        cv2.copyTo(self.image, self.mask, frame)


def render_background(corridor: Corridor) -> tuple[ByteArray, list[Pillar]]:
    """Return the background image of `corridor`, and its occluders."""
    renderer = _PerspectiveRenderer(corridor)
    left = -SCENERY_LENGTH_M / 2
    wall = _create_wall_texture(corridor)
    renderer.draw_plane(
        _create_ground_texture(corridor, wall), (left, WALL_Y_M - GROUND_DEPTH_M, 0), (1, 0, 0), (0, 1, 0)
    )
    renderer.draw_plane(wall, (left, WALL_Y_M, 0), (1, 0, 0), (0, 0, 1))
    counter = _Texture(KIOSK_SIZE_M[0], COUNTER_SIZE_M[1], (62, 98, 146))
    for x in np.arange(0, KIOSK_SIZE_M[0], 0.23):
        counter.fill_rectangle(x, 0, 0.03, COUNTER_SIZE_M[1], (46, 74, 114))
    renderer.draw_cuboid(counter, KIOSK_X_M, WALL_Y_M - COUNTER_SIZE_M[0], COUNTER_SIZE_M[0])
    if corridor.pillar_x_m is None:
        return renderer.to_image(), []
    face = _Texture(PILLAR_WIDTH_M, WALL_HEIGHT_M, LIGHT_GREY)
    face.fill_rectangle(0, 0, PILLAR_WIDTH_M, 1.2, corridor.accent_colour)
    face.fill_rectangle(0, 0, PILLAR_WIDTH_M, 0.12, DARK_GREY)
    face.fill_rectangle(0, 1.2, PILLAR_WIDTH_M, 0.08, AMBER)
    mask = renderer.draw_cuboid(face, corridor.pillar_x_m - PILLAR_WIDTH_M / 2, PILLAR_Y_M, PILLAR_WIDTH_M)
    image = renderer.to_image()
    return image, [Pillar(image, mask, corridor.compute_depth_m(corridor.pillar_x_m, PILLAR_Y_M))]


class _Texture:
    """A planar texture, whose coordinates are in metres from its bottom left corner."""

    def __init__(self, width_m: float, height_m: float, colour: Colour) -> None:
        self.width_m = width_m
        self.height_m = height_m
        self.image = np.empty((round(height_m * TEXELS_PER_M), round(width_m * TEXELS_PER_M), 3), np.uint8)
        self.fill_rectangle(0, 0, width_m, height_m, colour)

    def fill_rectangle(
        self, x: float, y: float, width: float, height: float, colour: Colour, gain: float = 1.0
    ) -> None:
        scaled_colour = [channel * gain for channel in colour]
        cv2.rectangle(
            self.image, self._to_texel(x, y), self._to_texel(x + width, y + height), scaled_colour, cv2.FILLED
        )

    def draw_text(self, text: str, x: float, y: float, height: float, colour: Colour, width: float = np.inf) -> None:
        """Draw `text` centred on (`x`, `y`), smaller than `height` if it would not fit in `width`."""
        font = cv2.FONT_HERSHEY_DUPLEX
        thickness = 2
        (text_width, text_height), _ = cv2.getTextSize(text, font, 1, thickness)
        scale = min(height / max(text_height, 1), width / max(text_width, 1))
        corner = self._to_texel(x - text_width * scale / 2, y - text_height * scale * 0.42)
        cv2.putText(self.image, text, corner, font, scale * TEXELS_PER_M, colour, thickness, cv2.LINE_AA)

    def apply_illumination(self, gain: FloatArray) -> None:
        """Multiply by `gain`, a coarse illumination map that is resized to the whole texture."""
        resized_gain = cv2.resize(np.dstack([gain] * 3).astype(np.float32), self.image.shape[1::-1])
        cv2.multiply(self.image, resized_gain, dst=self.image, dtype=cv2.CV_8U)

    def _to_texel(self, x: float, y: float) -> tuple[int, int]:
        return round(x * TEXELS_PER_M), round((self.height_m - y) * TEXELS_PER_M)


class _PerspectiveRenderer:
    """The oversampled camera image, rendered from back to front."""

    def __init__(self, corridor: Corridor) -> None:
        self.corridor = corridor
        self.size = (corridor.frame_size[0] * OVERSAMPLING_FACTOR, corridor.frame_size[1] * OVERSAMPLING_FACTOR)
        self.canvas = np.full((*self.size[::-1], 3), DARK_GREY, np.uint8)

    def draw_plane(
        self,
        texture: _Texture,
        corner: tuple[float, float, float],
        right: tuple[float, float, float],
        up: tuple[float, float, float],
        gain: float = 1.0,
    ) -> ByteArray:
        """Draw `texture` with its bottom left at `corner` and the axes `right` and `up`. Return its coverage mask."""
        top_left = np.add(corner, np.multiply(up, texture.height_m))
        to_world = np.column_stack([np.divide(right, TEXELS_PER_M), np.divide(up, -TEXELS_PER_M), top_left])
        homography = (
            np.diag([OVERSAMPLING_FACTOR, OVERSAMPLING_FACTOR, 1])
            @ self.corridor.projection_matrix
            @ np.vstack([to_world, (0, 0, 1)])
        )
        mask = cv2.warpPerspective(np.ones(texture.image.shape[:2], np.uint8), homography, self.size)
        warped_image = cv2.warpPerspective(texture.image, homography, self.size, borderMode=cv2.BORDER_REPLICATE)
        cv2.copyTo(cv2.convertScaleAbs(warped_image, alpha=gain), mask, self.canvas)
        return np.asarray(mask, np.uint8)

    def draw_cuboid(self, face: _Texture, x: float, y: float, depth_m: float) -> ByteArray:
        """Draw a cuboid with its front left corner at (`x`, `y`). Return its mask, at the final frame size."""
        side_x = x if self.corridor.camera_x_m < x else x + face.width_m
        mask = self.draw_plane(face, (side_x, y, 0), (0, depth_m / face.width_m, 0), (0, 0, 1), gain=0.72)
        if face.height_m < WALL_HEIGHT_M:
            mask |= self.draw_plane(
                _Texture(face.width_m, depth_m, WHITE), (x, y, face.height_m), (1, 0, 0), (0, 1, 0), 0.9
            )
        mask |= self.draw_plane(face, (x, y, 0), (1, 0, 0), (0, 0, 1))
        return np.asarray(cv2.resize(mask, self.corridor.frame_size, interpolation=cv2.INTER_AREA), np.uint8)

    def to_image(self) -> ByteArray:
        return np.asarray(cv2.resize(self.canvas, self.corridor.frame_size, interpolation=cv2.INTER_AREA), np.uint8)


def _create_ground_texture(corridor: Corridor, wall: _Texture) -> _Texture:
    ground = _Texture(SCENERY_LENGTH_M, GROUND_DEPTH_M, corridor.ground_colour)
    rng = np.random.default_rng(corridor.first_gate_number)
    ground.fill_rectangle(0, 0, SCENERY_LENGTH_M, GROUND_DEPTH_M, corridor.ground_colour, 0.84)
    for x in np.arange(0, SCENERY_LENGTH_M, TILE_SIZE_M):
        for y in np.arange(0, GROUND_DEPTH_M, TILE_SIZE_M):
            world_y = y + WALL_Y_M - GROUND_DEPTH_M
            gain = 1.0 if WALKWAY_Y_RANGE_M[0] - 2 * TILE_SIZE_M < world_y <= WALKWAY_Y_RANGE_M[1] else 0.78
            ground.fill_rectangle(
                x, y, TILE_SIZE_M - 0.045, TILE_SIZE_M - 0.065, corridor.ground_colour, gain * rng.normal(1, 0.018)
            )
    for y, width, colour in ((5.75, 0.22, corridor.accent_colour), (5.55, 0.08, AMBER)):
        ground.fill_rectangle(0, y, SCENERY_LENGTH_M, width, colour)
    grid_x_m = np.arange(0, SCENERY_LENGTH_M, 0.25)
    grid_y_m = np.arange(0, GROUND_DEPTH_M, 0.25)[:, None]
    lamp_gain = np.exp(-(((grid_y_m - 4.5) / 4) ** 2)) * (0.17 + 0.04 * np.cos(grid_x_m * np.pi / 3))
    ground.apply_illumination(0.9 + lamp_gain - 0.25 * np.exp(-grid_y_m / 0.35))
    mirrored = cv2.blur(wall.image[::-1], (9, 31))
    for row, reflection in enumerate(mirrored):
        reflection_weight = GROUND_REFLECTANCE * (1 - row / len(mirrored)) ** 2
        ground.image[row] = cv2.addWeighted(ground.image[row], 1 - reflection_weight, reflection, reflection_weight, 0)
    return ground


def _create_wall_texture(corridor: Corridor) -> _Texture:
    wall = _Texture(SCENERY_LENGTH_M, WALL_HEIGHT_M, LIGHT_GREY)
    centre_x = SCENERY_LENGTH_M / 2
    for x in np.arange(0, SCENERY_LENGTH_M, 1.5):
        wall.fill_rectangle(x, 0, 0.015, WALL_HEIGHT_M, LIGHT_GREY, 0.86)
    for y, height, colour in (
        (0, 0.9, (150, 154, 158)),
        (0, 0.12, DARK_GREY),
        (0.9, 0.1, corridor.accent_colour),
        (4.1, 2, DARK_GREY),
    ):
        wall.fill_rectangle(0, y, SCENERY_LENGTH_M, height, colour)
    wall.fill_rectangle(0, 3.25, SCENERY_LENGTH_M, 0.85, corridor.accent_colour)
    wall.fill_rectangle(0, 3.19, SCENERY_LENGTH_M, 0.06, AMBER)
    for x in np.arange(centre_x - 18.5, SCENERY_LENGTH_M, 9.0):
        wall.draw_text(corridor.sign_text, x, 3.66, 0.6, WHITE, width=6.5)
    for gate_number, x in enumerate(GATES_X_M, start=corridor.first_gate_number):
        _draw_gate(wall, centre_x + x, f"GATE {gate_number}")
    _draw_kiosk(wall, centre_x + KIOSK_X_M)
    for x, text in ((-10.9, "HOME"), (-3.4, "MATCH DAY"), (10.6, "TICKETS")):
        wall.fill_rectangle(centre_x + x, 1.3, 3.0, 1.45, DARK_GREY)
        wall.fill_rectangle(centre_x + x + 0.06, 1.36, 2.88, 1.33, corridor.accent_colour, 1.15)
        wall.draw_text(text, centre_x + x + 1.5, 2.25, 0.45, WHITE, width=2.5)
        wall.draw_text("KICK-OFF 19:45", centre_x + x + 1.5, 1.7, 0.28, AMBER, width=2.5)
    wall.apply_illumination(
        np.linspace(1.05, 0.92, 8)[:, None] + 0.05 * np.cos(np.arange(0, SCENERY_LENGTH_M, 0.25) * np.pi / 3)
    )
    return wall


def _draw_gate(wall: _Texture, x: float, name: str) -> None:
    """Draw an opening, with steps up to a view of the pitch and the far stand."""
    width, height = GATE_SIZE_M
    wall.fill_rectangle(x - 0.12, 0, width + 0.24, height + 0.58, DARK_GREY)
    wall.draw_text(name, x + width / 2, height + 0.29, 0.42, AMBER)
    wall.fill_rectangle(x, 0, width, height, (84, 80, 78))
    for step_index in range(7):
        inset = 0.06 * step_index
        wall.fill_rectangle(x + inset, 0.17 * step_index, width - 2 * inset, 0.17, LIGHT_GREY, 0.5 + 0.05 * step_index)
        wall.fill_rectangle(
            x + inset, 0.17 * step_index + 0.13, width - 2 * inset, 0.04, LIGHT_GREY, 0.72 + 0.05 * step_index
        )
    for band_index in range(6):
        gain = 0.9 if band_index % 2 else 1.0
        wall.fill_rectangle(x + 0.4, 1.19 + 0.13 * band_index, width - 0.8, 0.13, (74, 168, 84), gain)
    wall.fill_rectangle(x + 0.4, 1.93, width - 0.8, 0.03, WHITE)
    rng = np.random.default_rng(round(x))
    seat_colours = (WHITE, (60, 56, 190), (170, 96, 50), DARK_GREY)
    for seat_x in np.arange(x + 0.4, x + width - 0.45, 0.05):
        for seat_y in np.arange(2.0, height - 0.1, 0.05):
            wall.fill_rectangle(seat_x, seat_y, 0.05, 0.05, seat_colours[rng.integers(len(seat_colours))], 0.85)


def _draw_kiosk(wall: _Texture, x: float) -> None:
    width, height = KIOSK_SIZE_M
    wall.fill_rectangle(x, 0, width, height, DARK_GREY)
    wall.fill_rectangle(x + 0.15, 1.0, width - 0.3, 1.2, (150, 206, 240))
    item_colours = ((50, 50, 200), (70, 140, 50), (30, 130, 226), WHITE)
    for shelf_y in (1.2, 1.65):
        wall.fill_rectangle(x + 0.15, shelf_y - 0.05, width - 0.3, 0.05, (46, 74, 114))
        for item_index, left in enumerate(np.arange(x + 0.3, x + width - 0.3, 0.24)):
            wall.fill_rectangle(left, shelf_y, 0.11, 0.26, item_colours[item_index // 3 % len(item_colours)])
    for stripe_index, left in enumerate(np.linspace(x, x + width, 15, endpoint=False)):
        wall.fill_rectangle(left, 2.15, width / 15, 0.3, WHITE if stripe_index % 2 else (48, 44, 196))
    wall.draw_text("FOOD & DRINK", x + width / 2, 2.72, 0.42, WHITE)
