"""The chat page, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
expect.set_options(timeout=60_000)
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script><b>bold</b>"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    """One that must end with no error in its scripts, and with nothing loaded from elsewhere."""
    page, troubles, loaded = browser.new_page(), [], []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("dialog", lambda dialog: troubles.append(dialog.message))
    page.on("request", lambda request: loaded.append(request.url))
    yield page
    assert not troubles
    assert all(url.startswith(page.url) for url in loaded)
    page.close()


def say(page, *messages):
    for message in messages:
        count = page.locator(".assistant").count()
        page.get_by_label("Message").fill(message)
        page.keyboard.press("Enter")
        expect(page.locator(".assistant")).to_have_count(count + 1)


def drop(page, content):
    files = page.evaluate_handle(
        """(bytes) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], "notes.txt"));
            return transfer;
        }""",
        list(content),
    )
    page.dispatch_event("body", "drop", {"dataTransfer": files})


@pytest.mark.parametrize("width", [1280, 360])
def test_pointing_at_a_word_shows_where_it_was_copied_from(served, page, width):
    page.set_viewport_size({"width": width, "height": 720})
    page.goto(served("bctce"))
    drop(page, "Word: tiger.".encode("utf-16"))
    expect(page.get_by_label("Document")).to_have_value("Word: tiger.")
    say(page, "I like apple river stone cloud bread glass", "Which word?")
    page.locator(".assistant").last.get_by_text("tiger.").hover()
    expect(page.locator("#why-title")).to_contain_text("“tiger.”")
    expect(page.locator("#why-title")).to_contain_text("% copied")
    expect(page.locator(".passage .peak")).to_have_text("tiger.")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    page.get_by_text("Start again").click()
    expect(page.locator("#turns li")).to_have_count(0)


def test_hat_shows_its_turns_and_topic_words(served, page):
    page.goto(served("hat"))
    say(page, "I like apple river", "Which word?")
    expect(page.locator(".turn meter")).to_have_count(3)
    expect(page.locator(".topic span").first).to_be_visible()
    expect(page.get_by_label("Document")).to_be_hidden()


def test_markup_stays_text(served, page):
    page.goto(served("bctce"))
    page.get_by_label("Document").fill(MARKUP)
    say(page, MARKUP)
    expect(page.locator(".user")).to_have_text(MARKUP)
    expect(page.locator(".passage p")).to_have_text(MARKUP)
    expect(page.locator("main img, main script, main b")).to_have_count(0)


def test_the_page_asks_for_a_key_and_names_a_file_that_it_cannot_read(served, page):
    page.goto(served("bctce", "sesame"))
    page.get_by_label("API key").fill("sesame")
    page.keyboard.press("Enter")
    expect(page.locator("#model")).to_have_text("bctce")
    drop(page, "café".encode("latin-1"))
    expect(page.get_by_role("alert")).to_contain_text("notes.txt is not UTF-8")
