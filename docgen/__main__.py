"""`make docs`."""

from docgen.pages import FOLDER, PAGES, render

for name in PAGES:
    (FOLDER / name).write_text(render(name), encoding="utf-8", newline="\n")
