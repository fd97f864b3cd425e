"""F1 after many updates of two `bc5cdr` annotations each, in reading order, beside one training on the same data."""

import tempfile
from pathlib import Path

import click

from benchmarks.corpora import SPANS, f1_after, f1_of, frozen, load
from recommender.model.model import Model
from recommender.settings import Settings
from recommender.store.copies import Copy, CopyKey, Stage
from recommender.store.store import Store
from recommender.tasks import TaskKey
from trainer.quick.learner import Learner


@click.command(help=__doc__)
@click.option("--updates", default=200, show_default=True)
@click.option("--idle/--no-idle", default=True, help="Whether the learner has time for itself between updates.")
def main(updates: int, idle: bool) -> None:
    steps = [
        (number, SPANS.with_annotations(document, sorted(document.spans)[: count + 2]))
        for number, document in enumerate(load("bc5cdr", "train", updates))
        for count in range(0, len(document.spans), 2)
    ]
    test = load("bc5cdr", "test", 100)
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        task = store.tasks.register(TaskKey("team", 0, "custom.Span", "label"), SPANS)
        learner = Learner(store, Settings(data_dir=store.folder))
        for done, (number, document) in enumerate(steps[:updates], 1):
            store.copies.update(task.id, [Copy(CopyKey(f"{number:04}", "curator", Stage.IN_PROGRESS), document)])
            learner.catch_up()
            if idle:
                learner.replace_an_interim_model()
            if done % 50 == 0 or done == updates:
                serving = store.tasks.get(task.id).model
                updated = f1_of(Model.load(store.model_path(task.id, serving.version)), frozen(serving.encoder), test)
                click.echo(
                    f"After {done} updates: {updated}; once: {f1_after(list(dict(steps[:done]).values()), test)}"
                )


if __name__ == "__main__":
    main()
