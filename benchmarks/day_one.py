"""What a starting point adds as a project grows: dslim/bert-base-NER on conll04, whose documents are sentences."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.corpora import frozen, load
from recommender.day_one.blending import TermVerdicts, blend
from recommender.day_one.point import StartingPoint, trust
from recommender.day_one.tagger import Tagger
from recommender.model.suggesting import suggest
from recommender.store.cache import BlobCache
from recommender.tasks import Shape
from trainer.fitting import fit
from trainer.lessons.lesson import Lesson
from trainer.measures.matching import count_matches
from trainer.measures.tally import Tally

SHAPE, ENCODER, TAGGER = Shape(), "FacebookAI/roberta-base", "dslim/bert-base-NER"
POINT = StartingPoint("model", TAGGER, {"PER": "Peop", "LOC": "Loc", "ORG": "Org"})


def main() -> None:
    truths = load("conll04", "dev", 100)
    blanks = [SHAPE.with_annotations(document, ()) for document in truths]
    with TemporaryDirectory() as scratch:
        tagger, cache = Tagger(TAGGER, POINT.id), BlobCache(Path(scratch, "cache"), 64)
        offers = [tagger.suggest(blank, cache, lambda: False).suggestions for blank in blanks]

    print("| Documents | Annotations | Without | With | With, never fading |\n|---|---|---|---|---|")
    for count in (0, 5, 20, 50, 100, 200):
        taught = load("conll04", "train", count)
        annotations, verdicts = sum(len(document.spans) for document in taught), TermVerdicts(taught, SHAPE)
        model = fit(Lesson(taught, SHAPE, frozen(ENCODER)), tuned_encoder=False) if taught else None
        owns = [suggest(model, frozen(ENCODER), blank).suggestions if model else [] for blank in blanks]
        scores = []
        for weight in (0, trust(annotations), trust(0)):
            tally = Tally()
            for truth, blank, own, offered in zip(truths, blanks, owns, offers, strict=True):
                found = blend(own, offered, blank, SHAPE, point=POINT, trust=weight, verdicts=verdicts)
                gold, predicted = set(truth.spans), {suggestion.annotation for suggestion in found}
                count_matches(tally, gold, predicted, gold & predicted)
            scores.append(f"{tally.f1:.1f}")
        print(f"| {count} | {annotations} | {' | '.join(scores)} |", flush=True)


if __name__ == "__main__":
    main()
