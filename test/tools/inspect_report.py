"""Fails unless a page is well nested, runs nothing and loads nothing. Prints its text."""

import sys
from html.parser import HTMLParser
from pathlib import Path

HARMLESS = """html head meta title style body h1 h2 h3 h4 p div span a b small code pre dl dt dd
details summary table tr th td svg g path polyline circle text"""


class Page(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open, self.plots = [], 0

    def handle_starttag(self, tag, attributes):
        assert tag in HARMLESS.split(), tag
        for name, value in attributes:
            assert name != "src" and not name.startswith("on"), name
            assert name != "href" or value.startswith("#"), value
        self.open += [tag] if tag != "meta" else []
        self.plots += tag == "svg"

    def handle_endtag(self, tag):
        assert self.open.pop() == tag, tag

    def handle_data(self, data):
        assert "style" not in self.open or ("url(" not in data and "@import" not in data)
        print(data)


page = Page()
page.feed(Path(sys.argv[1]).read_text(encoding="utf-8"))
assert not page.open, page.open
print(page.plots, "plots")
