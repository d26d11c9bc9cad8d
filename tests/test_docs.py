"""The examples of the README and the manual run and print what their pages show, and their links work.

A page's fenced blocks run in order, in a folder of stand-in data:

- A `python` block is executed. If its first line is a comment such as `# own.py`, it is also added to
  that file.
- A `py` block is only compiled, as it needs a pretrained network. A stand-in takes the place of its file.
- An `sh` block's commands run with the small `BUDGET`, unless the page shows their output.
- A `text` block holds the last lines that the block before it prints.

Commands inside a sentence or a table are parsed but not run. The scripts of experiments/ and benchmarks/
are among those: their own tests run them in miniature.
"""

import argparse
import contextlib
import functools
import io
import itertools
import re
import runpy
import shlex
import socket
from pathlib import Path

import numpy as np
import pytest
import tyro
from PIL import Image
from sklearn.datasets import load_breast_cancer

import mpjax
from mpjax import cli
from tests.tiny import CLASSES, stripes

ROOT = Path(__file__).parent.parent
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```(?:\n\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
FLAG = re.compile(r"(?<![\w=-])--[a-z][\w-]*")
NUMBER = re.compile(r"\d+\.\d+")

# Each of these replaces the page's value, in every command that has the flag.
BUDGET = {"--epochs": "1", "--width": "2", "--confirm": "2", "--trials": "2", "--controls": "cross-entropy"}
# These programs need a package index, a cluster or a GPU, or would run these tests again.
NOT_RUN = {"pip", "make", "srun", "sbatch", "gcloud"}
FLAGS_OF_OTHER_PROGRAMS = {"--unoptimized", "--gpus-per-task"}

TINT = [*range(256), *range(256), *[0] * 256]  # a table for each channel, which takes out the blue
RUN_FILES = ["config.json", "example-hashes.npz", "metrics.jsonl", "checkpoint", "summary.json"]
REPORT_FILES = ["report.md", "results.csv", "results.tex"]
COMPARISON_FILES = ["verdicts.csv", "overview.png", "step-sizes.png", "curves-winners.png", "winners"]
PROMISED_FILES = {
    "train": RUN_FILES,
    "report": REPORT_FILES,
    "compare": [*REPORT_FILES, *COMPARISON_FILES, "trials/plan.json"],
}

# Training amplifies rounding, which differs between processors. All other output must match exactly.
PAGES_THAT_SHOW_TRAINING = {"docs/shares.md"}
TRAINING_TOLERANCE = {"rel": 0.01, "abs": 0.0011}
EXACT = {"rel": 0, "abs": 0}


def prose(name):
    return BLOCK.sub("", PAGES[name])


def shell_commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    commands = [shlex.split(line, comments=True) for line in lines]
    return [command for command in commands if command]


@functools.cache
def help_text(*command):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        cli.main([*command, "--help"])
    return text.getvalue()


def mpjax_commands():
    return re.findall(r"^ +([a-z]+)  +[A-Z]", help_text(), re.MULTILINE)


def flags_of(command):
    definitions = re.findall(r"^  (--.*?)(?:  |$)", help_text(command), re.MULTILINE)
    return set(FLAG.findall(" ".join(definitions)))


@pytest.fixture
def stand_ins(tmp_path, monkeypatch):
    """Work offline, in a folder of tiny data under the names that the pages use."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("an example tried to download"))

    for seed, folder in enumerate(["cifar10", "other-photos", "more-images", "textures"]):
        images, labels = stripes(30, seed)
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            path = Path(folder, CLASSES[label], f"{index}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[..., 0]).resize((16, 16)).convert("RGB").point(TINT).save(path)
    Image.new("RGB", (12, 10), "orange").save("cat.jpg")

    features, is_benign = load_breast_cancer(return_X_y=True, as_frame=True)
    rows, classes = features.to_numpy(), is_benign.to_numpy()
    np.savez("features.npz", x_train=rows[::2], y_train=classes[::2], x_test=rows[1::2], y_test=classes[1::2])
    np.save("known.npy", rows[::2][classes[::2] == 0])
    np.save("all.npy", rows[1::2])
    features[:5].to_csv("new-cases.csv", index=False)
    features[::2][is_benign[::2] == 0].to_csv("known.csv", index=False)
    features[1::2].to_csv("all.csv", index=False)


def in_miniature(arguments):
    """Return mpjax's arguments with the budget put in, and with stand-ins for the data sets to download."""
    budget = {flag: value for flag, value in BUDGET.items() if flag in flags_of(arguments[0])}
    kept, is_replaced = [], False
    for word in arguments:
        if word.startswith("--"):
            is_replaced = word in budget
        if not is_replaced:
            kept.append("./cifar10" if word == "cifar10" else word)
    return [*kept, *itertools.chain(*budget.items())]


def run_mpjax(arguments):
    assert cli.main(arguments) == 0, f"mpjax {shlex.join(arguments)}"
    command = arguments[0]
    value_after = dict(itertools.pairwise(arguments))
    for flag in value_after.keys() & {"--out", "--csv", "--figure"}:
        assert Path(value_after[flag]).exists()
    folder = value_after.get("report" if command == "report" else "--out")
    if folder is not None:
        for file in PROMISED_FILES.get(command, []):
            assert Path(folder, file).exists()


def run_python(code, namespace, name, first_line):
    saved_as = re.match(r"# (\w+\.py)\n", code)
    if saved_as:
        with Path(saved_as[1]).open("a", encoding="utf-8") as file:
            file.write(code)
    padding = "\n" * first_line  # so that a traceback has the page's line numbers
    exec(compile(padding + code, ROOT / name, "exec"), namespace)


def assert_ends_with(printed, shown, tolerance):
    ending = "".join(printed.splitlines(keepends=True)[-shown.count("\n") :])
    assert NUMBER.sub("#", ending) == NUMBER.sub("#", shown)
    got = [float(number) for number in NUMBER.findall(ending)]
    wanted = [float(number) for number in NUMBER.findall(shown)]
    assert got == pytest.approx(wanted, **tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, text in PAGES.items() if BLOCK.search(text)])
def test_examples_run_in_order(name, stand_ins, capsys):
    text, namespace = PAGES[name], {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, code, shown = block.groups()
        if language == "python":
            run_python(code, namespace, name, first_line=text.count("\n", 0, block.start(2)))
        elif language == "py":
            compile(code, name, "exec")
        elif language == "sh":
            for program, *arguments in shell_commands(code):
                if program not in NOT_RUN:
                    assert program == "mpjax", f"no rule runs {program}"
                    run_mpjax(arguments if shown else in_miniature(arguments))
        if shown:
            is_trained = language == "sh" or name in PAGES_THAT_SHOW_TRAINING
            assert_ends_with(capsys.readouterr().out, shown, TRAINING_TOLERANCE if is_trained else EXACT)


class Parsed(BaseException):
    """Stops a command as soon as it has accepted its arguments."""


def parse_mpjax(arguments):
    command, *rest = arguments
    if command in ("--help", "--version"):
        return
    assert command in mpjax_commands()
    if not rest:
        return

    def stop_after(parse):
        def parse_and_stop(*args, **kwargs):
            parse(*args, **kwargs)
            raise Parsed

        return parse_and_stop

    # A single capital letter stands for a number, as in --process-id I, and so does a shell's variable.
    arguments = [re.sub(r"^[A-Z]$|\$\w+", "1", word) for word in arguments]
    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Parsed):
        for method in ("parse_args", "parse_intermixed_args"):
            original = getattr(argparse.ArgumentParser, method)
            patch.setattr(argparse.ArgumentParser, method, stop_after(original))
        cli.main(arguments)
        pytest.fail(f"refused: mpjax {shlex.join(arguments)}")


def parse_script(path, arguments, monkeypatch):
    script = ROOT / path
    assert script.is_file()
    if not arguments:
        return
    monkeypatch.syspath_prepend(script.parent)
    namespace = runpy.run_path(str(script))
    if "tyro" in namespace:
        tyro.cli(functools.wraps(namespace["main"])(lambda *_, **__: None), args=arguments)
    elif "parse_arguments" in namespace:
        namespace["parse_arguments"](arguments)
    else:
        assert not FLAG.search(" ".join(arguments)), f"{path} takes no flags"


@pytest.mark.parametrize("name", PAGES)
def test_commands_and_flags_exist(name, monkeypatch):
    lines = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(name))]
    for language, code, _ in BLOCK.findall(PAGES[name]):
        if language == "sh":
            lines += [shlex.join(command) for command in shell_commands(code)]

    known_flags = FLAGS_OF_OTHER_PROGRAMS.union(["--help"], *map(flags_of, mpjax_commands()))
    for line in lines:
        line = re.sub(r"^ARGS='(.*)'$", r"python benchmarks/accelerator.py \1", line)
        # It may follow a launcher, as in `srun mpjax train` or `gcloud ... --command 'mpjax train'`.
        command = re.search(r"'mpjax ([^']*)'|(?:^| )mpjax (.*)", line)
        script = re.search(r"\bpython (\S+\.py)(.*)", line)
        if command:
            parse_mpjax(shlex.split(command[1] or command[2]))
        elif script:
            parse_script(script[1], shlex.split(script[2]), monkeypatch)
            known_flags.update(FLAG.findall(line))
        elif line.partition(" ")[0] not in NOT_RUN:
            assert set(FLAG.findall(line)) <= known_flags, line


def test_the_page_of_commands_is_their_help_today():
    page = runpy.run_path(str(ROOT / "docs/flags.py"))["page"]()
    assert page == PAGES["docs/commands.md"], "run python docs/flags.py"
    for command in mpjax_commands():
        assert flags_of(command) - {"--help"} <= set(FLAG.findall(page))


def test_the_manual_names_the_files_that_are_checked():
    manual = "".join(PAGES.values())
    for file in itertools.chain(*PROMISED_FILES.values()):
        assert f"`{file}" in manual


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    page = ROOT / name
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(name)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_reference_lists_every_public_module():
    """`make docs` gives a page to each module that is linked there."""
    listed = set(re.findall(r"\]\(\.\./mpjax/(\w+)", PAGES["docs/api.md"]))
    assert listed == set(dir(mpjax)) - set(mpjax.__all__) - {"cli", "shares"} | {"losses"}
