"""A web page as a reader without a browser sees it."""

from html.parser import HTMLParser


class ParsedPage(HTMLParser):
    """A web page's tags, its text, and the addresses that it would fetch."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name == "src" or (name, tag) == ("href", "link")]

    def handle_data(self, data):
        self.text += data
