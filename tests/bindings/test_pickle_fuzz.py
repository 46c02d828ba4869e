import copy

import pytest
from examples import varied
from surface import VALUES

from fuzzing import damaged_values


@pytest.mark.parametrize("cls", VALUES, ids=lambda cls: cls.__name__)
def test_any_state_is_refused_or_gives_a_sound_value(cls):
    num_refused = 0
    for state in damaged_values(varied(cls).__reduce__()[2], 300):
        value = cls.__new__(cls)
        try:
            value.__setstate__(state)
        except (ValueError, TypeError, OverflowError, AttributeError):
            num_refused += 1
        else:
            assert repr(copy.copy(value)) == repr(value)
    assert num_refused
