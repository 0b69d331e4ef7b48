import pytest

from support.mixed_ways import ENDS, check_mix


@pytest.mark.parametrize("seed", range(3, 9))
@pytest.mark.parametrize("end", ENDS)
def test_every_slow_call_of_a_long_random_mix_matches_the_programs_log(end, seed):
    check_mix(end, seed, calls=150)
