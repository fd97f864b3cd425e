"""The whole loop in a real INCEpTION, with the default encoder. It leaves a starter project behind.

Set INCEPTION_URL, INCEPTION_USER and INCEPTION_PASSWORD to an administrator with ROLE_REMOTE, on this machine.
"""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from recommender.store.copies import Stage
from recommender.store.store import Store
from recommender.sync.client import Inception
from tests.client import wait_for
from tests.processes import Server

ACCOUNT = {name: os.environ.get(f"INCEPTION_{name.upper()}") for name in ("url", "user", "password")}

pytestmark = pytest.mark.skipif(
    not all(ACCOUNT.values()), reason="needs INCEPTION_URL, INCEPTION_USER and INCEPTION_PASSWORD"
)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        expect.set_options(timeout=60_000)
        yield log_in(browser)


def log_in(browser):
    page = browser.new_page(viewport={"width": 1300, "height": 800})
    page.goto(f"{ACCOUNT['url']}/login.html")
    page.fill("input[name=username]", ACCOUNT["user"])
    page.fill("input[name=password]", ACCOUNT["password"])
    page.click("[type=submit]")
    page.wait_for_url(lambda url: "login" not in url)
    return page


def suggestion(page, kind, text, label):
    """Its row in the annotation sidebar, where a relation goes under the text of its source."""
    group = page.locator(f'li.list-group-item:has(> .sticky-top > span:has-text("{label}"))')
    rows = group.locator(f'li:has(.i7n-icon-{kind}):has(span:not(.trailing-text):text-is("{text}"))')
    return rows.filter(has=page.locator('button[title="Accept"]'))


def red_pop_ups(page):
    return page.locator(".alert-danger:visible").all_inner_texts()


def decide(row, verdict):
    row.locator(f'button[title="{verdict}"]').click()
    expect(row).to_have_count(0)
    assert not red_pop_ups(row.page)


def change_state(page, button):
    with page.expect_event("load"):
        page.click(button)


class Learned:
    """What the server holds of one document, as `(text, label)` and `(source text, target text, label)`."""

    def __init__(self, store, project, document):
        self._store, self._name = store, str(document)
        self.entities, self.relations = (task for task in store.tasks.all() if task.key.project == project)

    def annotations(self, task, stage):
        copies = [c.content for c in self._store.copies.read(task.id) if c.key[::2] == (self._name, stage)]
        return {
            (*(copy.text[begin:end] for begin, end in zip(at[::2], at[1::2], strict=True)), label)
            for copy in copies
            for at, label in (copy.rejected if stage == Stage.REJECTIONS else task.shape.annotations(copy))
        }


def annotate_and_curate(page, store, slug, sync):
    inception = Inception(**ACCOUNT)
    project = next(project.id for project in inception.projects() if project.slug == slug)
    document = min(inception.documents(project), key=lambda document: document.name).id
    learned = Learned(store, project, document)
    entities = {("Cisplatin", "Chemical"), ("peripheral neuropathy", "Disease")}
    relation, rejected = ("Cisplatin", "peripheral neuropathy", "causes"), ("lung cancer", "Disease")

    page.goto(f"{ACCOUNT['url']}/p/{slug}/annotate/{document}")
    for entity in (*entities, rejected, ("EGFR", "Gene")):
        expect(suggestion(page, "span", *entity)).to_be_visible()
    for entity in entities:
        decide(suggestion(page, "span", *entity), "Accept")
        wait_for(lambda entity=entity: entity in learned.annotations(learned.entities, Stage.IN_PROGRESS))

    def relation_shows():
        """INCEpTION draws new suggestions only at the next click or reload."""
        assert not red_pop_ups(page)
        page.reload()
        expect(suggestion(page, "span", *rejected)).to_be_visible()
        return suggestion(page, "relation", "Cisplatin", "causes").count()

    wait_for(relation_shows, 60)
    decide(suggestion(page, "relation", "Cisplatin", "causes"), "Accept")
    wait_for(lambda: learned.annotations(learned.relations, Stage.IN_PROGRESS) == {relation})
    decide(suggestion(page, "span", *rejected), "Reject")

    change_state(page, 'button:has(i[title*="Click to finish annotation"])')
    sync()
    wait_for(lambda: learned.annotations(learned.entities, Stage.FINISHED) == entities)
    wait_for(lambda: learned.annotations(learned.entities, Stage.REJECTIONS) == {rejected})

    page.goto(f"{ACCOUNT['url']}/p/{slug}/curate/{document}")
    expect(page.locator("svg g.text").first).to_contain_text("methotrexate")
    change_state(page, 'button[title="Toggle state"]')
    sync()
    wait_for(lambda: learned.annotations(learned.entities, Stage.CURATED) == entities)
    wait_for(lambda: learned.annotations(learned.relations, Stage.CURATED) == {relation})


def test_suggests_learns_and_syncs(page, tmp_path):
    with Server(tmp_path, **{f"inception_{name}": value for name, value in ACCOUNT.items()}) as server:

        def welt(*arguments):
            result = server.welt(*arguments)
            assert result.returncode == 0, result.stdout + result.stderr
            return result.stdout

        slug = re.search(r"/p/(\S+)/annotate", welt("starter", "--upload"))[1]
        annotate_and_curate(page, Store(server.folder), slug, lambda: welt("sync"))
        welt("doctor")
