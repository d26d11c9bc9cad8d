"""What `make docs` adds to the Markdown, whose links are written for the repository.

The README is the first page, a link to a module leads to its docstrings, the flags come from `--help`, and
formulas become MathML, which a browser renders with no script.
"""

import contextlib
import dataclasses
import inspect
import io
import os
import pkgutil
import re
from pathlib import Path
from unittest import mock

import griffe
from latex2mathml.converter import convert
from markdown import Extension
from markdown.preprocessors import Preprocessor
from mkdocs.plugins import event_priority
from mkdocs.structure.files import File
from pymdownx.slugs import slugify

from mpjax import cli

ROOT = Path(__file__).parent.parent
MODULE_LINK = re.compile(r"\]\(\.\./(mpjax/[\w/]+?)(?:/__init__)?\.py\)")
MODULES = [path.replace("/", ".") for path in MODULE_LINK.findall((ROOT / "docs/api.md").read_text("utf-8"))]


class Notation(Preprocessor):
    """Formulas between $$, and doctests, in pages and docstrings alike."""

    def run(self, lines):
        def formula(match):
            return self.md.htmlStash.store(f"<div>{convert(match[1], display='block')}</div>")

        text = re.sub(r"(?ms)^\$\$(.+?)\$\$$", formula, "\n".join(lines))
        return re.sub(r"(?m)^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", text).split("\n")


class NotationExtension(Extension):
    def extendMarkdown(self, md):
        md.preprocessors.register(Notation(md), "notation", 28)  # before the fences are read


class AsImported(griffe.Extension):
    """What the source alone does not show: the names that load on first use, and the fields of records."""

    def on_module_members(self, *, mod, **_):
        if mod.path in MODULES and (names := getattr(pkgutil.resolve_name(mod.path), "__all__", None)):
            mod.exports = list(names)
            for name in mod.members.keys() & names:
                mod.members[name].runtime = True

    def on_class_members(self, *, cls, **_):
        record = pkgutil.resolve_name(cls.path)
        if dataclasses.is_dataclass(record) or issubclass(record, tuple):
            fields = [
                griffe.Parameter(
                    field.name,
                    kind=griffe.ParameterKind[field.kind.name.lower()],
                    default=None if field.default is field.empty else repr(field.default),
                )
                for field in inspect.signature(record).parameters.values()
            ]
            cls.set_member("__init__", griffe.Function("__init__", parameters=griffe.Parameters(*fields)))


@event_priority(100)  # before mkdocstrings copies the extensions
def on_config(config):
    config.markdown_extensions.append(NotationExtension())
    config.mdx_configs["toc"]["slugify"] = slugify(case="lower")  # as on GitHub, an anchor keeps its α
    reference = next(entry["Reference"] for entry in config.nav if "Reference" in entry)
    reference[-1]["API"] += [{module: f"{module}.md"} for module in MODULES]


def on_files(files, config):
    results = [
        path for suffix in ("md", "png", "csv", "tex") for path in ROOT.glob(f"experiments/**/*.{suffix}")
    ]
    for path in [*results, ROOT / "LICENSE", ROOT / "CITATION.cff"]:
        files.append(File.generated(config, path.relative_to(ROOT).as_posix(), abs_src_path=str(path)))
    files.append(File.generated(config, "index.md", abs_src_path=str(ROOT / "README.md")))
    for module in MODULES:
        files.append(File.generated(config, f"{module}.md", content=f"# {module}\n\n::: {module}\n"))


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri == "index.md":
        return markdown.replace("](docs/", "](")
    if page.file.src_uri == "commands.md":
        overview = _help()
        markdown += f"\n```text\n{overview}```\n"
        for command in re.findall(r"(?m)^ +([a-z]+)  +[A-Z]", overview):
            markdown += f"\n## mpjax {command}\n\n```text\n{_help(command)}```\n"
    markdown = MODULE_LINK.sub(lambda link: f"]({link[1].replace('/', '.')}.md)", markdown)
    return markdown.replace("](../README.md", "](index.md").replace("](../", "](")


def on_page_content(html, page, **_):
    if (module := page.file.name) in MODULES:
        for name in getattr(found := pkgutil.resolve_name(module), "__all__", ()):
            value = getattr(found, name)
            if callable(value) and f'id="{module}.{name}"' not in html:
                raise ValueError(f"{module}.{name} is missing from its page")


def _help(*command):
    with (
        mock.patch.dict(os.environ, COLUMNS="82", NO_COLOR="1"),
        contextlib.redirect_stdout(io.StringIO()) as text,
        contextlib.suppress(SystemExit),
    ):
        cli.main([*command, "--help"])
    return text.getvalue()
