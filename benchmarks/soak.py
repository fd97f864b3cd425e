"""A real server under four clients, on a tiny encoder. It needs Linux and `redis-server`."""

import os
import time
from contextlib import contextmanager
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp

import click

from benchmarks.speed.meters import processor_seconds
from tests.storm import PROJECTS, Storm
from tests.toy import write_tiny_encoder

_READINGS, _WARMING_READINGS = 12, 4
_TEXTS_TO_FILL_CACHES = 4000
_FLAT = 0.03
"""How far memory may rise once the caches are full."""


@click.group(help=__doc__)
def main():
    pass


@main.command()
@click.option("--count", default=100, show_default=True)
@click.option("--seed", default=0, show_default=True)
def kills(count, seed):
    """Kills processes with -9 at random moments. Fails on any loss or bad reply, or if anything stays broken."""
    with _storm() as storm:
        storm.rage(count, seed, lambda victim: click.echo(f"{storm.kills.total()}: {victim}", err=True))
        storm.settle()
        click.echo(f"Kills: {_listed(storm.kills)}. A nightly job was under way at {storm.kills_in_jobs}.")
        _report(storm)
        storm.check_recovery()
        storm.check_nightly_runs()
        click.echo("Every task serves a current model, and every nightly run has its verdict.")


@main.command()
@click.option("--minutes", default=60.0, show_default=True)
@click.option("--cores", default=0.25, show_default=True, help="The clients pause to keep all processes to this.")
def memory(minutes, cores):
    """Edits a fixed set of documents and predicts ever new ones. Fails if memory grows after the first third."""
    with _storm() as storm:
        processes = {"server": storm.request_process(), "learner": storm.learner()}
        readings = {name: [] for name in processes}
        started = time.monotonic()
        while storm.counts["predictions"] < _TEXTS_TO_FILL_CACHES * min(minutes / 60, 1):
            storm.browse()
        filled, used_before = time.monotonic(), processor_seconds(os.getpid())
        for reading in range(1, _READINGS + 1):
            if reading % 3 == 1 and minutes >= 10:  # One job alone would use up a shorter run's share.
                storm.retrain()
            while (elapsed := time.monotonic() - started) < 60 * minutes * reading / _READINGS:
                if processor_seconds(os.getpid()) - used_before <= cores * (time.monotonic() - filled):
                    storm.browse()
                time.sleep(0.5)
            for name, process in processes.items():
                assert process.is_running(), f"The {name} died."
                readings[name].append(_own_megabytes(process))
            sizes = _listed({name: f"{values[-1]} MB" for name, values in readings.items()})
            click.echo(f"Minute {elapsed / 60:.1f}: {sizes}, after {storm.counts['predictions']} new texts")
        storm.settle()
        share = (processor_seconds(os.getpid()) - used_before) / (time.monotonic() - filled)
        click.echo(f"Once the caches were full, it took {share:.2f} cores on average.")
        _report(storm)
        storm.check_recovery()
        assert not storm.counts["unanswered"]
        # The least of three readings, since one may fall in the middle of an update.
        rises = {name: min(mb[-3:]) / min(mb[_WARMING_READINGS - 1 :][:3]) - 1 for name, mb in readings.items()}
        click.echo(f"Since the first third: {_listed({name: f'{rise:+.1%}' for name, rise in rises.items()})}.")
        if max(rises.values()) > _FLAT:
            raise click.ClickException(f"Memory rose by over {_FLAT:.0%}.")


@contextmanager
def _storm():
    folder = Path(mkdtemp(prefix="soak-"))
    click.echo(f"{len(PROJECTS)} clients. Logs are in {folder}, which stays if this fails.", err=True)
    with Storm(folder, write_tiny_encoder(folder / "encoder")) as storm:
        yield storm
    rmtree(folder)


def _own_megabytes(process):
    """Without the pages of files, which the system may drop at any time and so hide a leak."""
    memory = process.memory_info()
    return round((memory.rss - memory.shared) / 2**20)


def _report(storm):
    counts = storm.counts
    click.echo(f"Changes to annotations: {counts['acknowledged']} acknowledged, {counts['lost']} lost.")
    click.echo(f"Predictions: {counts['predictions']}. Requests cut off or refused: {counts['unanswered']}.")
    click.echo(f"Bad replies: {len(storm.bad_replies)}.")


def _listed(values):
    return ", ".join(f"{name} {value}" for name, value in values.items())


if __name__ == "__main__":
    main()
