"""What one nightly run adds: test F1 over HTTP before and after `welt retrain`, for the rows that contain ONLY.

The server runs on the CPU. The job runs in `welt worker`, on the GPU if there is one. It needs `redis-server`.
"""

import json
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.corpora import load
from recommender.tasks import Shape
from tests.client import RELATION, SPAN, Client, wait_for
from tests.processes import WELT, Server, environment, free_port, kill_tree

ROWS = [(corpus, layer, count) for corpus, layer in [("bc5cdr", SPAN), ("scierc", RELATION)] for count in (20, 200)]
TEST_DOCUMENT_COUNT = 100


@contextmanager
def start_services(thread_count, **settings):
    port = free_port()
    settings |= {"threads": thread_count, "redis_url": f"redis://127.0.0.1:{port}"}
    with TemporaryDirectory() as directory, ExitStack() as stack:
        redis = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--loglevel", "warning"]
        stack.callback(kill_tree, subprocess.Popen(redis))
        server = stack.enter_context(Server(Path(directory), device="cpu", **settings))
        worker = subprocess.Popen([WELT, "worker"], env=environment(**server.settings | {"device": "auto"}))
        stack.callback(kill_tree, worker)
        yield server


def compute_f1(client, documents, shape):
    true_positive_count = total_count = 0
    for number, document in enumerate(documents, 10**6):
        predicted = {s.annotation for s in client.predict(shape.with_annotations(document, ()), number)}
        gold = set(shape.annotations(document))
        true_positive_count += len(predicted & gold)
        total_count += len(predicted) + len(gold)
    return round(200 * true_positive_count / total_count, 1)


def measure_row(server, project, corpus, layer, document_count, seed):
    client, shape = Client(server.url(), project, layer), Shape(relational=layer == RELATION)
    test_documents = load(corpus, "test", TEST_DOCUMENT_COUNT)
    documents = [d for d in load(corpus, "train", document_count, seed) if shape.annotations(d)]
    client.train(documents, wait=False)
    wait_for(lambda: not client.status()["busy"], seconds=3600)
    before = compute_f1(client, test_documents, shape)
    command = [WELT, "retrain", "--project", str(project)]
    subprocess.run(command, env=environment(**server.settings), stdout=subprocess.DEVNULL, check=True)
    return {"before": before, "after": compute_f1(client, test_documents, shape), **client.status()["nightly"]}


@click.command(help=__doc__)
@click.argument("only", default="")
@click.option("--seed", "seeds", default=[0, 1, 2], multiple=True, show_default=True)
@click.option("--threads", "thread_count", type=int, help="For each process.  [default: all cores]")
@click.option("--encoder", default="", help="[default: by language]")
def main(only, seeds, thread_count, encoder):
    runs = [(*row, seed) for row in ROWS if f"{only} " in f"{row[0]} {row[2]} " or not only for seed in seeds]
    with start_services(thread_count, encoder=encoder) as server:
        for project, run in enumerate(runs, 1):
            click.echo(f"{run}: {json.dumps(measure_row(server, project, *run))}")


if __name__ == "__main__":
    main()
