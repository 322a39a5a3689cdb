"""The page's own files."""

from importlib import resources

KINDS = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
# Nothing may load from elsewhere, and no string may become markup.
POLICY = (
    "default-src 'none'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
)


def files() -> dict[str, str]:
    """Returns the text of each of the page's files, by its path within static/."""
    static = resources.files(__package__) / "static"
    return {
        prefix + file.name: file.read_text("utf-8")
        for prefix, folder in (("", static), ("views/", static / "views"))
        for file in folder.iterdir()
        if file.name.rpartition(".")[2] in KINDS
    }
