"""Sphinx's settings for the site, which `make docs` builds.

The source folder is the repository's root, so the changelog and the model cards are pages of the site where they
stand, and a relative link means the same on the site as in plain Markdown.
"""

import re

import skodesr

project = "skodesr"
release = skodesr.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
root_doc = "docs/index"
include_patterns = ["docs/**", "pretrained/*.md", "CHANGELOG.md"]
exclude_patterns = [".*", "build", "docs/_templates"]
templates_path = ["_templates"]
smartquotes = False
myst_heading_anchors = 4

default_role = "code"
autodoc_typehints = "none"
numpydoc_show_class_members = False

html_theme = "pydata_sphinx_theme"
html_title = f"skodesr {release}"
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_additional_pages = {"index": "redirect.html"}
html_copy_source = False
html_show_copyright = False
html_theme_options = {"header_links_before_dropdown": 5, "secondary_sidebar_items": ["page-toc"]}

# The pages that list other pages. Each pattern finds the title and the path of the page's children in the navigation.
LIST_ITEM = r"^- \[(.+?)]\((.+?)\.md\)"
INDEXES = {
    "docs/index": LIST_ITEM,
    "docs/guide/index": LIST_ITEM,
    "docs/tutorials/index": r"\*\*\[(.+?)]\((.+?)\.md\)",
    "docs/pretraining": r"\[([^]\n]+)]\((\.\./pretrained/.+?)\.md\)",
}


def add_toctrees(app, name, source):
    """Give an index page a hidden toctree for each of its sections, so that its Markdown lists each page once."""
    if name not in INDEXES:
        return
    toctrees = []
    for section in re.split(r"^(?=## )", source[0], flags=re.MULTILINE):
        titles = {path: title for title, path in re.findall(INDEXES[name], section, re.MULTILINE)}
        children = [f"{title.replace('`', '')} <{path}>" for path, title in titles.items()]
        if children:
            heading = section.splitlines()[0].lstrip("# ")
            toctrees += ["", "```{toctree}", ":hidden:", f":caption: {heading}", "", *children, "```", ""]
    source[0] += "\n".join(toctrees)


def setup(app):
    app.connect("source-read", add_toctrees)
