"""The chat page, in headless Chromium."""

import re
import shutil

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.dialogue_jax.serving.conftest import MARKUP, OFF_TOPIC

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
expect.set_options(timeout=20_000)
OPENING, QUESTION = "I like apple river stone cloud bread glass", "Which word?"
# The contrast, as WCAG defines it, of each element's own text with all that is painted behind it.
CONTRASTS = """(elements) => elements.filter((x) => x.firstChild?.data?.trim()).map((element) => {
    const pixel = new OffscreenCanvas(1, 1).getContext("2d");
    const luminanceUnder = (colour) => {
        pixel.fillStyle = colour;
        pixel.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...pixel.getImageData(0, 0, 1, 1).data].map((x) => x / 255)
            .map((x) => (x <= 0.04045 ? x / 12.92 : ((x + 0.055) / 1.055) ** 2.4));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = (x) => {
        if (x.parentElement) behind(x.parentElement);
        return luminanceUnder(getComputedStyle(x).backgroundColor);
    };
    const ratio = behind(element) / luminanceUnder(getComputedStyle(element).color);
    return [Math.max(ratio, 1 / ratio), element.textContent];
})"""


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


@pytest.fixture
def talked(page, address):
    """A page whose last reply is "It is tiger."."""
    page.goto(address)
    page.get_by_label("Document").fill("Word: tiger.")
    say(page, OPENING, QUESTION)
    return page


def word(page, text):
    return page.locator(".text").last.get_by_text(text, exact=True)


def forward(page, address):
    """Has another server answer from now on, as if it had been started in this one's place."""

    def answer(route):
        request = route.request
        url = address + httpx.URL(request.url).path
        got = httpx.request(request.method, url, content=request.post_data_buffer, timeout=600)
        route.fulfill(status=got.status_code, body=got.content)

    page.route("**/v1/*", answer)


def amend(page, **changes):
    """Changes the grounding of the replies to come, to what a tiny model cannot be made to say."""

    def answer(route):
        explanation = route.fetch().json()
        route.fulfill(json=explanation | {"grounding": explanation["grounding"] | changes})

    page.route("**/v1/explanations", answer)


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


def test_pointing_at_a_word_shows_where_it_was_copied_from_in_figures(talked):
    word(talked, "tiger.").hover()
    expect(talked.locator("#why-title")).to_have_text(re.compile(r"“tiger\.”: \d+% copied"))
    peak = talked.locator(".passage .peak")
    expect(peak).to_have_text("tiger.")
    assert re.fullmatch(r'"\d+%"', peak.evaluate("x => getComputedStyle(x, '::after').content"))


def test_a_clicked_word_stays_chosen_until_it_is_released(talked):
    word(talked, "tiger.").click()
    word(talked, "is").hover()
    expect(talked.locator(".chosen")).to_have_text("tiger.")
    expect(talked.locator("#why-title")).to_contain_text("“tiger.”")
    talked.keyboard.press("Escape")
    word(talked, "It").hover()
    expect(talked.locator("#why-title")).to_contain_text("“It”")


def test_a_reply_is_one_tab_stop_and_sending_keeps_the_focus(talked):
    talked.locator(".text").last.focus()
    for key, chosen in (("ArrowRight", "It"), ("ArrowRight", "is"), ("ArrowLeft", "It")):
        talked.keyboard.press(key)
        expect(talked.locator(".chosen")).to_have_text(chosen)
    talked.keyboard.press("Tab")
    expect(talked.locator(".sources summary").last).to_be_focused()
    talked.get_by_label("Message").fill(QUESTION)
    talked.get_by_role("button", name="Send").click()
    expect(talked.locator(".assistant")).to_have_count(3)
    expect(talked.get_by_label("Message")).to_be_focused()


@pytest.mark.parametrize(("width", "height"), [(320, 480), (667, 320)])
def test_a_small_screen_shows_the_conversation(page, address, width, height):
    page.set_viewport_size({"width": width, "height": height})
    page.goto(address)
    page.get_by_label("Document").fill("Word: tiger.")
    say(page, OPENING, QUESTION)
    for part in (page.locator(".assistant").last, page.get_by_label("Message")):
        expect(part).to_be_in_viewport(ratio=0.99)
    word(page, "tiger.").click()
    for part in (".chosen", ".passage .peak"):
        expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    page.get_by_role("button", name="Close").click()
    expect(page.locator("#why")).to_be_hidden()


def test_all_text_has_enough_contrast_in_light_and_in_dark(talked):
    amend(talked, unsupported=["It"], cut=True, reply="It is tiger.")
    say(talked, QUESTION)
    talked.locator(".text span").last.click()
    for scheme in ("light", "dark"):
        talked.emulate_media(color_scheme=scheme)
        least, text = min(talked.locator("body :visible").evaluate_all(CONTRASTS))
        assert least >= 4.5, (scheme, text)


def test_a_reply_shows_its_sources_what_is_unsupported_and_that_it_was_cut(talked):
    expect(talked.locator(".sources cite").last).to_have_text("Your document")
    expect(talked.locator(".sources q").last).to_have_text("Word: tiger.")
    expect(talked.locator("mark, .note")).to_have_count(0)
    sources = [{"text": x, "document": f"{x[0]}.md"} for x in ("a1", "a2", "b1")]
    reply = "Pay Ann 5, not 5.50:\n- Anna"
    amend(talked, reply=reply, unsupported=["Ann", "5"], cut=True, sources=sources)
    say(talked, QUESTION)
    last = talked.locator(".assistant").last
    assert last.locator(".text").text_content() == reply
    expect(last.locator("mark")).to_have_text(["Ann", "5"])
    expect(last.locator(".note")).to_contain_text(["Ann, 5", "cut short"])
    last.get_by_text("3 passages read").click()
    expect(last.locator("cite:visible, q:visible")).to_have_text(["a.md", "a1", "a2", "b.md", "b1"])


def test_a_text_that_was_read_in_part_has_a_mark_where_it_is_cut(talked):
    expect(talked.locator(".passage p")).to_have_text("Word: tiger.")
    talked.get_by_label("Document").fill("apple " * 900 + "Which word? " + "stone " * 900)
    say(talked, "river " * 500)
    expect(talked.locator(".passage p", has_text="Which")).to_have_text(re.compile(r"^….*…$"))
    expect(talked.locator(".turn p").last).to_contain_text("…")


def test_it_opens_with_an_example_to_try(page, address):
    page.goto(address)
    expect(page.get_by_label("Document")).to_have_value(re.compile("refund"))
    page.get_by_role("button", name="refund").click()
    expect(page.locator(".sources")).to_contain_text("refund")
    expect(page.locator("#examples button")).to_have_count(0)


def test_a_library_needs_nothing_pasted_and_its_articles_stay_text(page, served, articles):
    page.goto(served("bctce", document=articles))
    expect(page.locator("#library")).to_have_text("Answers come from 3 articles.")
    expect(page.get_by_label("Document")).to_be_hidden()
    page.get_by_role("button", name="onerror").click()
    expect(page.locator(".sources cite")).to_have_text("<b>markup.txt")
    expect(page.locator(".sources q").first).to_contain_text(MARKUP)
    expect(page.locator("main img, main script, main b")).to_have_count(0)
    say(page, OFF_TOPIC)
    expect(page.locator(".declined")).to_have_text("I could not find that.")
    expect(page.locator("#attention")).to_be_empty()


def test_a_reload_keeps_the_document_the_conversation_and_the_draft(talked):
    talked.get_by_label("Message").fill("And then")
    talked.reload()
    expect(talked.get_by_label("Document")).to_have_value("Word: tiger.")
    expect(talked.get_by_label("Message")).to_have_value("And then")
    expect(talked.locator(".user, .text")).to_have_text(
        [OPENING, "Fine.", QUESTION, "It is tiger."]
    )
    say(talked, "And then")
    expect(talked.locator(".turn p")).to_have_text(["Fine.", QUESTION, "It is tiger.", "And then"])
    talked.get_by_text("Start again").click()
    talked.reload()
    expect(talked.get_by_label("Document")).to_have_value("Word: tiger.")
    expect(talked.locator("#turns li")).to_have_count(0)


def test_the_page_follows_a_server_that_restarts_with_another_model(talked, served):
    forward(talked, served("hat"))
    say(talked, QUESTION)
    expect(talked.locator("#model")).to_have_text("hat")
    expect(talked.get_by_label("Document")).to_be_hidden()


def test_waiting_shows_and_comes_to_an_end(page, address):
    page.clock.install()
    page.route("**/v1/explanations", lambda _: None)
    page.goto(address)
    page.get_by_label("Message").fill(QUESTION)
    with page.expect_request("**/v1/explanations"):
        page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Writing a reply")
    page.clock.fast_forward(60_000)
    expect(page.get_by_role("alert")).to_have_text("The server did not answer within 60 seconds.")
    expect(page.locator("#turns li")).to_have_count(0)
    expect(page.get_by_label("Message")).to_have_value(QUESTION)


@pytest.mark.parametrize("body", ["<h1>Bad Gateway</h1>", '{"detail": "no upstream"}', ""])
def test_a_proxys_error_is_put_in_plain_words(page, address, body):
    page.route("**/v1/*", lambda route: route.fulfill(status=502, body=body))
    page.goto(address)
    expect(page.get_by_role("alert")).to_have_text(re.compile(r"^The server is down.*502"))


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


@pytest.mark.parametrize("field", ["API key", "Message"])
def test_a_key_in_any_script_unlocks_the_page(served, page, field):
    page.goto(served("bctce", "сезам"))
    expect(page.get_by_role("alert")).to_contain_text("missing or wrong")
    page.get_by_label("API key").fill("сезам")
    page.get_by_label("Message").fill(QUESTION)
    page.get_by_label(field).press("Enter")
    expect(page.locator("#model")).to_have_text("bctce")
    expect(page.get_by_label("Document")).to_be_visible()
    expect(page.get_by_label("API key")).to_be_hidden()


def test_a_file_can_be_chosen_twice(page, address, tmp_path):
    page.goto(address)
    expect(page.get_by_label("Document")).to_be_visible()
    for text in ("First.", "Second."):
        (tmp_path / "notes.txt").write_text(text)
        page.get_by_label("Open a text file").set_input_files(tmp_path / "notes.txt")
        expect(page.get_by_label("Document")).to_have_value(text)
        # A browser reports no change if the field still holds the file; Playwright always does.
        expect(page.get_by_label("Open a text file")).to_have_value("")


def test_a_dropped_file_replaces_the_document_only_if_it_is_text(page, address):
    page.goto(address)
    expect(page.get_by_label("Document")).to_be_visible()
    for encoding in ("utf-8", "utf-16-le", "utf-16-be"):
        drop(page, f"\ufeffcaf\ufffd {encoding}".encode(encoding))
        expect(page.get_by_label("Document")).to_have_value(f"caf\ufffd {encoding}")
    for content, cause in ((b"", "empty"), (b"caf\xe9", "not UTF-8"), (b" \n", "empty")):
        drop(page, content)
        expect(page.get_by_role("alert")).to_contain_text(f"notes.txt is {cause}")
        expect(page.get_by_label("Document")).to_have_value("caf\ufffd utf-16-be")
