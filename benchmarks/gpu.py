"""Trains every head for a few steps, and races our loop against a default transformers `Trainer`.

It is meant for a GPU. Both train the same BIO tagger on `conll04`, with one batch size.
"""

import time
from tempfile import TemporaryDirectory

import click
import torch
import transformers
from msgspec.structs import replace

from benchmarks.corpora import load
from recommender.model.encoder.device import select_device
from recommender.model.encoder.hub import resolve_model
from recommender.model.encoder.pretrained import Encoder
from recommender.model.published.card import READINGS
from recommender.model.published.tags import BIO, to_tags
from recommender.store.cache import scratch_cache
from recommender.tasks import Shape
from trainer.fine_tuning import learn
from trainer.loop import train
from trainer.published.fitting import prepare_published
from trainer.recipe import PAPERS_ENCODER, recipe_for


def measure_seconds(function):
    started = time.perf_counter()
    function()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def build_trainer(examples, recipe, label_count, output_directory):
    directory, rows = resolve_model(recipe.encoder).directory, []
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    for passage, spans, _ in examples:
        (window, *_), origin = passage.windows()
        first_pieces = passage.units.first_piece[passage.first : passage.stop] - origin
        tags = dict(zip(first_pieces, to_tags(spans, passage.size, BIO), strict=True))
        ids = [tokenizer.cls_token_id, *window, tokenizer.sep_token_id]
        rows.append({"input_ids": ids, "labels": [int(tags.get(index - 1, -100)) for index in range(len(ids))]})
    return transformers.Trainer(
        transformers.AutoModelForTokenClassification.from_pretrained(
            directory, num_labels=1 + BIO * label_count, dtype=torch.float32, use_kernels=False
        ),
        transformers.TrainingArguments(
            output_directory,
            per_device_train_batch_size=recipe.batch_size,
            num_train_epochs=recipe.epochs,
            save_strategy="no",
            disable_tqdm=True,
        ),
        transformers.DataCollatorForTokenClassification(tokenizer),
        rows,
    )


def run_race(documents, recipe):
    """The seconds of our loop and of `Trainer`, from a loaded model to the last step."""
    encoder = Encoder(recipe.encoder, recipe.reading).to(select_device().device)
    model, objective = prepare_published(documents, encoder, recipe)
    our_seconds = measure_seconds(lambda: train(objective, recipe.schedule(len(objective.sizes))))
    with TemporaryDirectory() as output_directory:
        trainer = build_trainer(objective.examples, recipe, len(model.card.span_labels), output_directory)
        return our_seconds, measure_seconds(trainer.train)


@click.command(help=__doc__)
@click.option("--encoder", default=PAPERS_ENCODER)
@click.option("--batch-size", "batch_sizes", default=[8, 32], multiple=True)
@click.option("--epochs", default=10)
@click.option("--sentences", default=922)
@click.option("--heads/--no-heads", default=True)
def main(encoder, batch_sizes, epochs, sentences, heads):
    documents = [replace(d, complete=True) for d in load("conll04", "train", sentences)]
    for name in READINGS if heads else ():
        recipe = recipe_for(name, encoder=encoder, epochs=1)
        learned = learn(documents[:32], [Shape(), Shape(relational=True)], recipe, scratch_cache())
        assert all(weight.isfinite().all() for weight in learned.encoder.parameters())
        print(f"{name} trains on {select_device().device}.")

    run_race(documents[:32], recipe_for("tagger", encoder=encoder, epochs=1))  # Loads the libraries of both.
    for batch_size in batch_sizes:
        ours, theirs = run_race(documents, recipe_for("tagger", encoder=encoder, epochs=epochs, batch_size=batch_size))
        print(f"Batch size {batch_size}: ours {ours:.1f} s, Trainer {theirs:.1f} s; {theirs / ours:.2f} times as fast.")


if __name__ == "__main__":
    main()
