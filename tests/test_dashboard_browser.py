"""The dashboard in Chromium, on a running server."""

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

from recommender.store.store import Store
from tests import toy
from tests.client import RELATION, Client

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        expect.set_options(timeout=120_000)
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def page(browser, server):
    """Signed in. It must log no error, such as a breach of the content policy, and load nothing from elsewhere."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, errors, addresses = context.new_page(), [], []
        page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: addresses.append(request.url))
        page.goto(f"{server.root}/dashboard")
        page.get_by_label("Admin token").fill((server.folder / "secrets" / "admin_token").read_text())
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator("#connect")).to_be_visible()
        yield page
        assert errors == []
        assert all(address.startswith(f"{server.root}/dashboard") for address in addresses)


def test_the_overview_follows_requests_as_they_arrive(page, server, project):
    page.locator("#connect").get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    client, card = Client(page.evaluate("navigator.clipboard.readText()"), project), page.locator("article")
    client.predict(toy.document("Here aspirin causes fever."))
    expect(card.filter(has_text=f"Project {project} ")).to_contain_text("Last predict request just now")
    expect(card.filter(has_text=f"Project {project} ")).to_contain_text("Last train request none yet")
    client.train([toy.document("Nothing is annotated.")])
    expect(card.filter(has_text=f"Project {project} ")).to_contain_text("Last train request just now")
    expect(page.locator("#arrivals .done")).to_have_count(2)

    log = server.log.read_text()
    assert f"{server.root}/dashboard/" in log
    assert (server.folder / "secrets" / "admin_token").read_text() not in log
    page.get_by_role("button", name="Sign out").click()
    page.goto(f"{server.root}/dashboard/")
    expect(page.get_by_label("Admin token")).to_be_visible()


def test_a_task_is_shown_tried_and_pinned_and_markup_stays_text(page, server, project):
    documents = [
        replace(d, spans=tuple(span._replace(label=MARKUP) if span.label == "Drug" else span for span in d.spans))
        for d in toy.corpus(12)
    ]
    spans = Client(server.url("personal"), project, user=MARKUP)
    spans.train(documents)
    Client(server.url("personal"), project, RELATION, user=MARKUP).train(documents)
    page.reload()
    page.locator("article").filter(has_text=f"Project {project} ").first.click()
    expect(page.locator("#summary")).to_contain_text(MARKUP)
    expect(page.locator("#labels tbody")).to_contain_text(MARKUP)
    expect(page.locator("#calibration circle").first).to_be_visible()

    text = f"Here aspirin causes fever.\n</textarea></svg>{MARKUP}"
    page.get_by_label("Try a text").fill(text)
    page.get_by_role("button", name="Suggest").click()
    expect(page.locator(".drawing svg").first.locator(".span text")).to_contain_text([MARKUP, "Disease"])
    expect(page.locator(".drawing .relation text").first).to_contain_text("causes")
    expect(page.get_by_label("Try a text")).to_have_value(text)
    assert page.locator("main img").count() == 0
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    page.get_by_role("button", name="Pin this version").click()
    expect(page.get_by_role("button", name="Retrain now")).to_be_disabled()
    assert Store(server.folder).tasks.get(spans.status()["id"]).pinned
