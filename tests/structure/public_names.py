#!/usr/bin/env python3
"""Lists the library's public names, and checks that the manual shows each of them.

A public name is a type, function, alias or constant in the namespace `lockstep` or one below it,
outside `detail`. Overloads count once. Universal Ctags parses the C++.
"""

import argparse
import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

SUFFIXES = {".hpp", ".ipp", ".inc", ".cpp"}
CTAGS = [
    "ctags-universal",
    "--options=NONE",
    "--quiet",
    "--language-force=C++",
    "--kinds-C++=cefgpstuvxN",
    "--extras=-{anonymous}",
    "--fields=+KZ",
    "--output-format=json",
    "-f",
    "-",
]


def sources(library: Path) -> list[Path]:
    return sorted(
        path.relative_to(library) for path in library.rglob("*") if path.suffix in SUFFIXES
    )


def public_names(library: Path) -> dict[str, Path]:
    """Maps each name, without `lockstep::`, to a file that declares it."""
    command = CTAGS + [str(path) for path in sources(library)]
    try:
        ctags = subprocess.run(command, cwd=library, capture_output=True, text=True)
    except FileNotFoundError:
        sys.exit(f"{CTAGS[0]} was not found. Install Debian's package universal-ctags.")
    if ctags.returncode != 0:
        sys.exit(ctags.stderr)

    names: dict[str, Path] = {}
    for tag in map(json.loads, ctags.stdout.splitlines()):
        top, *below = tag.get("scope", "").split("::")
        if tag.get("scopeKind") != "namespace" or top != "lockstep" or "detail" in below:
            continue
        if tag["name"].startswith("operator "):  # An operator belongs to its operands' type.
            continue
        name, path = "::".join([*below, tag["name"]]), Path(tag["path"])
        if name not in names or names[name].suffix != ".hpp":
            names[name] = path
    if not names:
        sys.exit(f"found no public name in {library}")
    return names


def words_in_code(checkout: Path) -> set[str]:
    """The identifiers in the manual's C++ blocks and inline code, except those in comments."""
    code = []
    for page in [checkout / "README.md", *checkout.glob("docs/**/*.md")]:
        parts = re.split(r"^ *```", page.read_text(encoding="utf-8"), flags=re.MULTILINE)
        for prose in parts[::2]:
            code += re.findall(r"`([^`]+)`", prose)
        code += [re.sub(r"//.*", "", block) for block in parts[1::2] if block.startswith("cpp\n")]
    return set(re.findall(r"\w+", " ".join(code)))


def print_table(library: Path, names: dict[str, Path]) -> None:
    def folder(path: Path) -> str:
        return path.parts[0] if len(path.parts) > 1 else "(top)"

    lines: Counter[str] = Counter()
    for path in sources(library):
        lines[folder(path)] += (library / path).read_bytes().count(b"\n")
    counts = Counter(map(folder, names.values()))
    print("| Folder | Lines | Public names |\n|---|---:|---:|")
    for name in sorted(lines):
        print(f"| {name} | {lines[name]:,} | {counts[name]} |")
    print(f"| total | {lines.total():,} | {len(names)} |")


def print_by_file(names: dict[str, Path]) -> None:
    for path in sorted(set(names.values())):
        print(f"{path}:", *sorted(name for name in names if names[name] == path))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "mode",
        choices=["list", "table", "check"],
        help="list the names by header, count lines and names by folder, or check the manual",
    )
    parser.add_argument("checkout", type=Path, nargs="?", default=Path(__file__).parents[2])
    arguments = parser.parse_args()
    library = arguments.checkout / "include" / "lockstep"
    if not library.is_dir():
        parser.error(f"{library} is not a folder")
    names = public_names(library)

    if arguments.mode == "list":
        print_by_file(names)
    elif arguments.mode == "table":
        print_table(library, names)
    else:
        shown = words_in_code(arguments.checkout)
        missing = {name: path for name, path in names.items() if {*name.split("::")} - shown}
        print_by_file(missing)
        if missing:
            sys.exit(
                f"{len(missing)} of {len(names)} public names are not in README.md or docs/. "
                "Show each as code, or move it into the namespace detail."
            )


if __name__ == "__main__":
    main()
