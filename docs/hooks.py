"""MkDocs hooks that turn the Markdown, whose links are written for the repository, into the manual.

The README becomes the first page, a link to a module leads to its docstrings, and formulas become MathML,
which a browser renders with no script.
"""

import dataclasses
import inspect
import pkgutil
import re
from pathlib import Path

import griffe
from latex2mathml.converter import convert
from markdown import Extension
from markdown.inlinepatterns import SimpleTagInlineProcessor
from markdown.preprocessors import Preprocessor
from mkdocs.plugins import event_priority
from mkdocs.structure.files import File
from pymdownx.slugs import slugify

ROOT = Path(__file__).parent.parent
MODULE_LINK = re.compile(r"\]\(\.\./(mpjax/[\w/]+?)(?:/__init__)?\.py\)")
MODULES = [path.replace("/", ".") for path in MODULE_LINK.findall((ROOT / "docs/api.md").read_text("utf-8"))]
# The tag for each notation in prose, and its pattern, whose second group goes into the tag.
SCRIPTS = [
    ("sub", r"(?<=\b[A-Za-zΣ])(_)(\w\b|∞)"),  # P_α
    ("sup", r"(\^)(\w+)"),  # q^α
    ("sup", r"(\^\()((?:[^()]|\([^()]*\))+)\)"),  # r^(1/(α−1))
]


class FormulasAndDoctests(Preprocessor):
    """Render formulas between $$ and put doctests in code blocks, in pages and docstrings alike."""

    def run(self, lines):
        def render(match):
            return self.md.htmlStash.store(f"<div>{to_mathml(match[1])}</div>")

        text = re.sub(r"(?ms)^\$\$(.+?)\$\$$", render, "\n".join(lines))
        return re.sub(r"(?m)^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", text).split("\n")


class Notation(Extension):
    def extendMarkdown(self, md):
        md.preprocessors.register(FormulasAndDoctests(md), "formulas", 28)  # before code blocks are read
        for tag, pattern in SCRIPTS:
            md.inlinePatterns.register(
                SimpleTagInlineProcessor(pattern, tag), pattern, 65
            )  # after code spans


class AsImported(griffe.Extension):
    """Show what the source alone does not: names that load on first use, and generated constructors."""

    def on_module_members(self, *, mod, **_):
        if mod.path not in MODULES:
            return
        names = getattr(pkgutil.resolve_name(mod.path), "__all__", None)
        if names:
            mod.exports = list(names)
            for name in mod.members.keys() & names:
                mod.members[name].runtime = True

    def on_class_members(self, *, cls, **_):
        imported = pkgutil.resolve_name(cls.path)
        if dataclasses.is_dataclass(imported) or issubclass(imported, tuple):
            fields = [
                griffe.Parameter(
                    field.name,
                    kind=griffe.ParameterKind[field.kind.name.lower()],
                    default=None if field.default is field.empty else repr(field.default),
                )
                for field in inspect.signature(imported).parameters.values()
            ]
            cls.set_member("__init__", griffe.Function("__init__", parameters=griffe.Parameters(*fields)))


@event_priority(100)  # before mkdocstrings copies the extensions
def on_config(config):
    config.markdown_extensions.append(Notation())
    config.mdx_configs["toc"]["slugify"] = slugify(case="lower")  # as on GitHub, an anchor keeps its α
    reference = next(entry["Reference"] for entry in config.nav if "Reference" in entry)
    reference[-1]["API"] += [{module: f"{module}.md"} for module in MODULES]


def on_files(files, config):
    results = [path for kind in ("png", "csv", "tex") for path in ROOT.glob(f"experiments/*/*.{kind}")]
    for path in [*results, ROOT / "LICENSE", ROOT / "CITATION.cff"]:
        files.append(File.generated(config, path.relative_to(ROOT).as_posix(), abs_src_path=str(path)))
    files.append(File.generated(config, "index.md", abs_src_path=str(ROOT / "README.md")))
    for module in MODULES:
        files.append(File.generated(config, f"{module}.md", content=f"# {module}\n\n::: {module}\n"))


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri == "index.md":
        return markdown.replace("](docs/", "](")
    markdown = MODULE_LINK.sub(lambda link: f"]({link[1].replace('/', '.')}.md)", markdown)
    return markdown.replace("](../README.md", "](index.md").replace("](../", "](")


def on_page_content(html, page, **_):
    """Fail the build if a module's page lacks one of its public functions or classes."""
    if page.file.name not in MODULES:
        return
    module = pkgutil.resolve_name(page.file.name)
    for name in getattr(module, "__all__", ()):
        if callable(getattr(module, name)) and f'id="{module.__name__}.{name}"' not in html:
            raise ValueError(f"{module.__name__}.{name} is missing from its page")


def to_mathml(latex):
    """Convert a formula, with TeX's spacing round function names and slashes."""
    mathml = convert(latex, display="block")
    mathml = re.sub(r"<mi>(log|exp|det)</mi>", r'<mo lspace="0.17em" rspace="0.17em">\1</mo>', mathml)
    return mathml.replace("<mo>&#x0002F;</mo>", '<mo lspace="0" rspace="0">/</mo>')
