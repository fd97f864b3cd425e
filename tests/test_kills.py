"""One kill of each process. `benchmarks.soak kills` makes a hundred."""

from tests.storm import VICTIMS, Storm


def test_kills_lose_nothing_and_everything_recovers(tiny_encoder, tmp_path, program):
    program("redis-server")
    with Storm(tmp_path, tiny_encoder) as storm:
        storm.rage(len(VICTIMS))
        storm.check_recovery()
        storm.check_nightly_runs()
