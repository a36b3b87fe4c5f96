"""Sphinx's settings for the manual. `tox -e docs` builds it."""

from importlib import metadata

project = "Flask-MCP"
release = metadata.version(project)
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_heading_anchors = 3  # so that a link to a heading works here as it does on a forge
default_role = "code"  # Docstrings mark code with single backticks, as Markdown does.
add_module_names = False  # Users import from the package, not from where a name is defined.
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
maximum_signature_line_length = 90
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = project
html_show_copyright = False
