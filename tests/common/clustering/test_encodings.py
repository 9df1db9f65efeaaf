import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from common.clustering.encodings import compute_block_visits, encode_fr1, encode_fr2, encode_fr3


def make_row_visits(*blocks):
    return compute_block_visits(np.array([(8 * block + 4.0, 4.0) for block in blocks]), block_size=8)


def test_encoders_match_example_in_paper():
    visits = make_row_visits(*[2] * 100, 3)
    assert encode_fr1(visits) == {2: 1, 3: 2}
    assert encode_fr2(visits) == {2: 100, 3: 1}
    assert encode_fr3(visits) == {2: 100, 3: 101}


def test_revisit_overwrites_in_fr1_and_fr3_and_accumulates_in_fr2():
    visits = make_row_visits(0, 0, 1, 0, 0, 0)
    assert encode_fr1(visits) == {0: 3, 1: 2}
    assert encode_fr2(visits) == {0: 5, 1: 1}
    assert encode_fr3(visits) == {0: 6, 1: 3}


@given(st.lists(st.tuples(st.integers(-40, 40), st.integers(-40, 40)), min_size=1))
def test_fr2_counts_each_frame_once_and_block_keys_are_unique(positions):
    vector = encode_fr2(compute_block_visits(np.array(positions, float), block_size=8))
    assert sum(vector.values()) == len(positions)
    assert len(vector) == len({(x // 8, y // 8) for x, y in positions})
