"""`test_both_builds.py` compares these sequences between the bindings. They must be worth it."""

from call_sequences import METHODS, SCENES, SEEDS, transcript


def test_random_calls_reach_every_method():
    succeeded = {line.partition(" -> ")[0] for seed in SEEDS for line in transcript(seed)}
    missed = {method.label for method in METHODS} - succeeded
    assert not missed, "give call_sequences.py a scene or an argument with which these succeed"


def test_a_seed_fixes_the_outcomes():
    for seed in range(len(SCENES)):
        assert transcript(seed) == transcript(seed)
