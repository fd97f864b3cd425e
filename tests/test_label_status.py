"""The status and the dashboard say when a tagset rules out every label, and when labels are linked by spelling."""

from recommender.store.tasks import ServingModel
from tests import toy
from tests.client import Client, suggestions_in
from tests.test_dashboard import Dashboard
from trainer.quick.learner import Learner


def get_status(dashboard):
    return dashboard.client.get("/sesame/team/status").json["tasks"][0]


def test_a_tagset_without_any_trained_label_is_reported_until_it_has_one(tiny_encoder, tmp_path):
    dashboard, sender = Dashboard(tmp_path, encoder=str(tiny_encoder)), Client("", project=1)
    task = dashboard.teach(toy.corpus(1, sentences=8))
    Learner(dashboard.store, dashboard.settings).catch_up()
    dashboard.sign_in()

    def predict_labels(tag):
        tagset = {"tags": [{"tag": tag}], "targets": [{"type": "custom.Span", "feature": "label"}]}
        body = sender.body(document=sender.entry(9, toy.document(toy.corpus(1, sentences=8)[0].text)), tagsets=[tagset])
        reply = dashboard.client.post("/sesame/team/predict", json=body)
        return {suggestion.annotation.label for suggestion in suggestions_in(reply.json["document"])}

    assert predict_labels("Illness") == set()
    expected = "None of the annotated labels (Disease, Drug) is in the feature's tagset (Illness)"
    assert get_status(dashboard)["silent"].startswith(expected)
    page = dashboard.page(f"tasks/{task.id}").text_content()
    assert expected in page and "Suggesting" not in page
    assert predict_labels("DISEASE") == {"DISEASE"}
    assert (get_status(dashboard)["silent"], get_status(dashboard)["concept_linking"]) == (None, None)


def test_linking_by_spelling_is_reported_with_its_reason(tmp_path):
    dashboard = Dashboard(tmp_path)
    task = dashboard.teach(toy.corpus(1))
    dashboard.store.tasks.publish(task, ServingModel(1, "tiny", None, {f"Type {n}": 1 for n in range(300)}))
    dashboard.sign_in()
    expected = "treated as concepts, because 300 of its 300 values are annotated only once"
    assert expected in get_status(dashboard)["concept_linking"]
    assert expected in dashboard.page(f"tasks/{task.id}").text_content()
