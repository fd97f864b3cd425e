"""Which task a command means."""

import shlex
from collections.abc import Iterable
from typing import NamedTuple

from recommender.errors import WeltError
from recommender.formats.corpus_defaults import infer_corpus_feature, infer_corpus_layer
from recommender.formats.inspecting import ENTITIES, RELATIONS, features_in_use
from recommender.formats.reading import CopyReader
from recommender.formats.sources import Source
from recommender.settings import Settings
from recommender.store.store import Store
from recommender.store.tasks import Task
from recommender.tasks import ENDPOINT, Shape, TaskKey, is_personal, names_layer


class TaskChoice(NamedTuple):
    """The options that were given."""

    project: int | None = None
    layer: str | None = None
    feature: str | None = None
    endpoint: str | None = None
    annotator: str | None = None

    def among(self, tasks: Iterable[Task]) -> list[Task]:
        return [task for task in tasks if self._fits(task.key)]

    def one(self, tasks: list[Task], *, prefer_spans: bool = False) -> Task:
        fitting = self.among(tasks)
        fitting = [task for task in fitting if prefer_spans and not task.shape.relational] or fitting
        if len(fitting) == 1:
            return fitting[0]
        if not tasks:
            raise WeltError("There is no such task yet; annotate in INCEpTION, run `welt import`, or give --data-dir.")
        choices = "".join(f"\n  {_as_options(task.key)}" for task in fitting or tasks)
        raise WeltError(f"{'Several tasks fit' if fitting else 'No task fits'}; choose one of these:{choices}")

    def _fits(self, key: TaskKey) -> bool:
        layer = key.layer if self.layer and names_layer(self.layer, key.layer) else self.layer
        actual = (key.project, key.layer, key.feature, key.endpoint, key.owner)
        return all(given in (None, value) for given, value in zip(self._replace(layer=layer), actual, strict=True))


def import_target(
    store: Store,
    settings: Settings,
    choice: TaskChoice,
    source: Source,
    from_layer: str | None,
    from_feature: str | None,
) -> tuple[TaskKey, Shape, CopyReader]:
    """The task to import into, which may be new, and the reader for it. CAS files are read by the task's names."""
    tasks = store.tasks.all()
    fitting = choice.among(tasks)
    if source.holds_cas and not (from_layer or (choice.layer and choice.feature)) and fitting:
        in_use = features_in_use(source)
        fitting = [task for task in fitting if (task.key.layer, from_feature or task.key.feature) in in_use]
    if fitting:
        task = choice.one(fitting, prefer_spans=not source.holds_cas and from_layer != RELATIONS)
        own = task.key.layer if source.holds_cas else RELATIONS if task.shape.relational else ENTITIES
        feature = task.key.feature if source.holds_cas and not from_layer else None
        if not (source.holds_cas or from_feature or task.shape.relational):
            feature = infer_corpus_feature(source, task.key.feature, set(task.model.labels if task.model else ()))
        reader = CopyReader(source, from_layer or own, from_feature or feature)
        if reader.shape.relational != task.shape.relational:
            kind = "relations or links" if task.shape.relational else "spans"
            raise WeltError(f"The task ({task.key}) learns {kind}; name a layer of those with --from-layer.")
        return task.key, task.shape, reader

    if choice.project is None:
        known = "".join(f"\n  {_as_options(task.key)}" for task in tasks)
        raise WeltError(
            "No task fits, so give the id of INCEpTION's project with --project to start one."
            + (f" To import into one of these, name the file's layer with --from-layer:{known}" if known else "")
        )
    if source.holds_cas and not from_layer:
        reader = CopyReader(source, choice.layer, from_feature or choice.feature)
    else:
        from_layer = from_layer or infer_corpus_layer(choice.layer or "")
        if not (source.holds_cas or from_feature) and from_layer == ENTITIES:
            from_feature = infer_corpus_feature(source, choice.feature or "")
        reader = CopyReader(source, from_layer, from_feature)
    if reader.layer:
        layer = (from_layer and choice.layer) or reader.layer.name
        choice = choice._replace(layer=layer, feature=choice.feature or reader.layer.feature)
    key = _new_key(choice, settings)
    return key, known_task.shape if (known_task := store.tasks.find(key)) else reader.shape, reader


def starting_target(
    store: Store, settings: Settings, choice: TaskChoice, *, relational: bool, lender: int | None
) -> TaskKey:
    """The task to give a starting point, which may be new."""
    others = [task for task in store.tasks.all() if task.id != lender]
    suitable = [task for task in others if task.shape.relational == relational]
    if choice.among(suitable) or (suitable and choice.project is None):
        return choice.one(suitable).key
    key = _new_key(choice, settings)
    if task := store.tasks.find(key):
        kind = "relations or links" if task.shape.relational else "spans"
        cause = "cannot start from itself" if task.id == lender else f"learns {kind}, unlike this source"
        raise WeltError(f"The task ({key}) {cause}; choose another task or source.")
    return key


def lending_task(store: Store, task_id: int) -> Task:
    """The task whose model another starts from."""
    learned = {task.id: task for task in store.tasks.all() if task.model}
    if task_id not in learned:
        choices = "".join(f"\n  --task {task.id}  ({task.key})" for task in learned.values())
        advice = f"choose one of these:{choices}" if learned else "no other has one either, so check --data-dir."
        raise WeltError(f"There is no task {task_id} with a model; {advice}")
    return learned[task_id]


def _new_key(choice: TaskChoice, settings: Settings) -> TaskKey:
    if choice.project is None:
        raise WeltError("No task fits, so give --project, --layer and --feature to start one.")
    team_endpoint, personal_endpoint = settings.synced_endpoints  # Those of the URLs that we print.
    owner = choice.annotator or ""
    endpoint = choice.endpoint or (personal_endpoint if owner else team_endpoint)
    if not ENDPOINT.fullmatch(endpoint) or is_personal(endpoint) != bool(owner):
        raise WeltError("Give --endpoint team, or --endpoint personal with an --annotator; either may have a -suffix.")
    layer, feature = choice.layer, choice.feature
    if not (layer and feature and "." in layer):
        raise WeltError(
            "A new task needs its layer's and feature's technical names, such as --layer custom.Span --feature label."
        )
    return TaskKey(endpoint, choice.project, layer, feature, owner)


def _as_options(key: TaskKey) -> str:
    options = [
        "--project",
        str(key.project),
        "--layer",
        key.layer,
        "--feature",
        key.feature,
        "--endpoint",
        key.endpoint,
    ]
    return shlex.join(options + ["--annotator", key.owner] * bool(key.owner))
