"""The colours of a synthetic person."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from crowdwatch.synthetic.corridor import Colour

TEAM_COLOUR_PAIRS = (
    ((40, 36, 196), (236, 236, 240)),
    ((168, 72, 20), (50, 204, 246)),
    ((62, 122, 24), (232, 238, 236)),
)
COAT_COLOURS = ((44, 42, 42), (88, 52, 34), (52, 88, 74), (48, 40, 118), (40, 112, 208), (122, 108, 36), (112, 58, 98))
TROUSER_COLOURS = ((96, 62, 40), (40, 38, 38), (128, 90, 58), (72, 68, 66), (70, 96, 118))
SKIN_COLOURS = ((160, 188, 232), (128, 164, 214), (92, 130, 182), (60, 88, 134), (44, 62, 96))
HAIR_COLOURS = ((26, 26, 30), (32, 46, 72), (42, 72, 112), (84, 148, 188), (132, 132, 136))
SHOE_COLOURS = ((28, 28, 30), (226, 226, 226), (34, 50, 78))
TEAM_SHIRT_PROBABILITY = 0.45
SCARF_PROBABILITY = 0.6  # given a coat


@dataclass(frozen=True)
class PersonAppearance:
    """BGR colours. A team shirt has a `stripe_colour`; a coat may have `scarf_colours`."""

    top_colour: Colour
    trouser_colour: Colour
    shoe_colour: Colour
    skin_colour: Colour
    hair_colour: Colour
    stripe_colour: Colour | None = None
    scarf_colours: tuple[Colour, Colour] | None = None


def sample_appearance(rng: np.random.Generator) -> PersonAppearance:
    """Sample from `rng` a striped team shirt, or a coat with or without a team scarf."""

    def sample_colour(colours: Sequence[Colour]) -> Colour:
        return colours[int(rng.integers(len(colours)))]

    team_colours = TEAM_COLOUR_PAIRS[rng.integers(len(TEAM_COLOUR_PAIRS))]
    base_colours = (
        sample_colour(TROUSER_COLOURS),
        sample_colour(SHOE_COLOURS),
        sample_colour(SKIN_COLOURS),
        sample_colour(HAIR_COLOURS),
    )
    if rng.random() < TEAM_SHIRT_PROBABILITY:
        return PersonAppearance(team_colours[0], *base_colours, stripe_colour=team_colours[1])
    coat_colour = sample_colour(COAT_COLOURS)
    scarf_colours = team_colours if rng.random() < SCARF_PROBABILITY else None
    return PersonAppearance(coat_colour, *base_colours, scarf_colours=scarf_colours)
