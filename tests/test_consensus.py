"""The rules by which the copies of a document become one."""

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from recommender.documents import Annotation
from recommender.store.consensus import CURATOR, reconcile, reconcile_all
from recommender.store.copies import Copy, CopyKey, Stage
from recommender.tasks import Shape
from tests import toy

TEXT = "Aspirin causes stomach ulcers. The ward was quiet. Lithium causes tremor."
ASPIRIN, LITHIUM, TREMOR = ("Aspirin", "Drug"), ("Lithium", "Drug"), ("tremor", "Disease")
ULCERS, STOMACH_ULCERS, WRONG_ULCERS = ("ulcers", "Disease"), ("stomach ulcers", "Disease"), ("ulcers", "Drug")
CAUSES = ("Aspirin", "ulcers", "causes")
RELATIONS = Shape(relational=True)


def copy(stage, user, *spans, relations=()):
    complete = stage in (Stage.FINISHED, Stage.CURATED)
    return Copy(CopyKey("1", user, stage), toy.document(TEXT, spans, relations, complete=complete))


def finished(*versions):
    return [copy(Stage.FINISHED, f"user{number}", *spans) for number, spans in enumerate(versions)]


def working(*versions):
    return [copy(Stage.IN_PROGRESS, f"user{number}", *spans) for number, spans in enumerate(versions)]


def preannotated(*spans):
    return copy(Stage.PREANNOTATED, "", *spans)


def rejections(user, part, label):
    rejected = (Annotation(toy.offsets(TEXT, part), label),)
    return Copy(CopyKey("1", user, Stage.REJECTIONS), toy.document(TEXT, rejected=rejected))


def named(annotations):
    return {(TEXT[begin:end], label) for (begin, end), label in annotations}


def outcome(*copies):
    document = reconcile(list(copies), Shape())
    return named(document.spans), named(document.disputed)


def test_curated_wins_over_finished_and_finished_over_work_in_progress():
    copies = [*working([LITHIUM], [LITHIUM], [LITHIUM]), *finished([TREMOR], [TREMOR])]
    assert outcome(*copies) == ({TREMOR}, set())
    assert outcome(*copies, copy(Stage.CURATED, CURATOR, ASPIRIN)) == ({ASPIRIN}, set())


def test_a_finished_document_without_annotations_is_negative_evidence():
    document = reconcile([*finished([]), *working([ASPIRIN]), preannotated(ASPIRIN)], Shape())
    assert document.complete and not document.spans


def test_the_majority_wins():
    copies = finished([ASPIRIN, ULCERS], [ASPIRIN, ULCERS, TREMOR], [ASPIRIN, WRONG_ULCERS])
    assert outcome(*copies) == ({ASPIRIN, ULCERS}, set())


def test_a_tie_is_disputed():
    copies = finished([ASPIRIN, ULCERS, TREMOR], [ASPIRIN, STOMACH_ULCERS])
    assert outcome(*copies) == ({ASPIRIN}, {ULCERS, STOMACH_ULCERS, TREMOR})


def test_three_versions_of_one_mention_do_not_make_it_a_negative():
    copies = finished([ULCERS], [WRONG_ULCERS], [STOMACH_ULCERS])
    assert outcome(*copies) == (set(), {ULCERS, WRONG_ULCERS, STOMACH_ULCERS})


def test_nobody_votes_on_text_that_they_have_not_reached():
    assert outcome(*working([ASPIRIN, TREMOR], [ASPIRIN], [ASPIRIN])) == ({ASPIRIN, TREMOR}, set())


def test_an_empty_feature_is_a_vote_only_once_the_document_is_finished():
    versions = [ULCERS], [("ulcers", "")], [("ulcers", "")]
    assert outcome(*working(*versions)) == ({ULCERS}, set())
    assert outcome(*finished(*versions)) == ({("ulcers", "")}, set())


def test_untouched_preannotations_never_outvote_a_correction():
    for stage in (working, finished):
        left = [ASPIRIN, WRONG_ULCERS, TREMOR]
        for correction in ([ULCERS], [STOMACH_ULCERS], []):
            copies = stage(left, left, [ASPIRIN, *correction, TREMOR])
            assert outcome(preannotated(ASPIRIN, WRONG_ULCERS), *copies) == ({ASPIRIN, *correction, TREMOR}, set())


def test_an_untouched_document_is_no_vote_against_an_addition():
    copies = working([ASPIRIN], [ASPIRIN], [ASPIRIN, ULCERS])
    assert outcome(preannotated(ASPIRIN), *copies) == ({ASPIRIN, ULCERS}, set())


def test_two_corrections_of_a_preannotation_are_voted_on():
    copies = finished([WRONG_ULCERS], [ULCERS], [STOMACH_ULCERS])
    assert outcome(preannotated(WRONG_ULCERS), *copies) == (set(), {ULCERS, STOMACH_ULCERS})


def test_what_a_half_curated_copy_lacks_is_no_vote():
    half_curated = copy(Stage.IN_PROGRESS, CURATOR, ASPIRIN, TREMOR)
    copies = preannotated(LITHIUM), *working([ASPIRIN, ULCERS, LITHIUM, TREMOR]), half_curated
    assert outcome(*copies) == ({ASPIRIN, ULCERS, LITHIUM, TREMOR}, set())


def test_a_locked_copy_does_not_vote():
    lock = copy(Stage.LOCKED, "user0")
    assert outcome(*working([WRONG_ULCERS], [ULCERS]), lock) == ({ULCERS}, set())
    assert reconcile_all([*working([WRONG_ULCERS]), lock], Shape()) == {}


def test_a_rejection_is_kept_unless_the_annotation_stands():
    copies = [rejections("anna", *ULCERS), rejections("bob", "ward", "Drug")]
    assert named(reconcile(copies, Shape()).rejected) == {ULCERS, ("ward", "Drug")}
    assert named(reconcile([*copies, *finished([ULCERS])], Shape()).rejected) == {("ward", "Drug")}


def test_a_rejection_is_a_vote_even_in_unread_text():
    document = reconcile([*working([ASPIRIN, TREMOR], [ASPIRIN]), rejections("user1", *TREMOR)], Shape())
    assert (named(document.spans), named(document.disputed), document.rejected) == ({ASPIRIN}, {TREMOR}, ())


def test_a_rejection_removes_a_preannotation_that_nobody_confirmed():
    assert outcome(preannotated(ASPIRIN, ULCERS), rejections("anna", *ULCERS)) == ({ASPIRIN}, set())


def test_only_those_who_have_both_endpoints_vote_on_a_relation():
    related = copy(Stage.FINISHED, "anna", ASPIRIN, ULCERS, relations=[CAUSES])
    document = reconcile([related, *finished([ASPIRIN], [ASPIRIN])], RELATIONS)
    assert document.relations == related.content.relations
    assert named(document.spans) == {ASPIRIN, ULCERS}
    assert not reconcile([related, *finished([ASPIRIN, ULCERS], [ASPIRIN, ULCERS])], RELATIONS).relations


def test_endpoints_are_reconciled_too():
    copies = finished([ASPIRIN, ULCERS], [ASPIRIN, ULCERS], [ASPIRIN, WRONG_ULCERS, TREMOR])
    assert named(reconcile(copies, RELATIONS).spans) == {ASPIRIN, ULCERS}


_spans = st.lists(st.sampled_from([ASPIRIN, LITHIUM, TREMOR, ULCERS, STOMACH_ULCERS, WRONG_ULCERS]), unique=True)


@given(st.lists(_spans, min_size=2, max_size=4), _spans, st.sampled_from([working, finished]))
def test_any_vote_keeps_what_all_agree_on_invents_nothing_and_ignores_order(versions, uploaded, stage):
    copies = [preannotated(*uploaded), *stage(*versions)]
    agreed, disputed = outcome(*copies)
    unanimous = set.intersection(*map(set, versions))
    assert unanimous <= agreed and not agreed & disputed
    assert agreed | disputed <= set().union(*versions) - (set(uploaded) - unanimous)
    assert outcome(*reversed(copies)) == (agreed, disputed)


def test_two_noisy_annotators_agree_only_on_what_is_right():
    (gold,) = toy.corpus(1, sentences=20)
    versions = [
        replace(gold, spans=tuple(a._replace(label="Wrong") if n % 5 == slip else a for n, a in enumerate(gold.spans)))
        for slip in (0, 1)
    ]
    copies = [Copy(CopyKey("1", str(n), Stage.FINISHED), replace(v, complete=True)) for n, v in enumerate(versions)]
    document = reconcile(copies, Shape())
    assert set(document.spans) == {span for n, span in enumerate(gold.spans) if n % 5 > 1}
    assert {a.position for a in document.spans + document.disputed} == {a.position for a in gold.spans}
