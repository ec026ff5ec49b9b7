import pytest

from tests.browser.chromium import chromium
from tests.browser.looking import DESKTOP


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report as a file. It may load nothing else, and may have no error."""
    page, requests, errors = browser.new_page(), set(), []
    page.on("request", lambda request: requests.add(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    file = tmp_path / "report.html"

    def opened(html, screen=DESKTOP):
        file.write_text(html)
        page.set_viewport_size(screen)
        page.goto(file.as_uri())
        return page

    yield opened
    page.close()
    assert (requests, errors) == ({file.as_uri()}, [])
