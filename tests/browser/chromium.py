import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.rig.machine import install


@contextmanager
def chromium():
    if not shutil.which("chromium"):
        install(["chromium", "fonts-dejavu-core"])
    # No name resolves, so not even the browser's own housekeeping dials out.
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
