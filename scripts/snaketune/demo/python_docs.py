"""English sentences that come with Python: its help topics and the standard library's docstrings."""

import ast
import re
import sysconfig
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from pydoc_data.topics import topics

_WORDS = range(5, 61)
_SKIPPED_FOLDER = re.compile(r"(.*_)?tests?|(site|dist)-packages|encodings|pydoc_data")
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_CODE_OR_TABLE = re.compile(r"^\s*(>>>|\.\.|[+|#$:@])|--|==|::|\S {3,}\S", re.MULTILINE)
_SENTENCE_GAP = re.compile(r"(?<=[.?!])(?<!e\.g\.)(?<!i\.e\.) (?=[A-Z])")
_SENTENCE = re.compile(r"[A-Z][\w ,.;:'\"()/’“”-]*[\w)'\"”][.?!]", re.ASCII)
_PLAIN_WORD = re.compile(r"\(?[A-Za-z][a-z'’-]*\)?[,.;:?!]?")
_LEAST_PLAIN_SHARE = 0.75


def write(folder: Path, max_rows: int | None) -> Path:
    path = folder / "python_docs.txt"
    rows = islice(_distinct_sentences(), max_rows)
    path.write_text("".join(f"{row}\n" for row in rows), encoding="utf-8")
    return path


def sentences_of(text: str) -> Iterator[str]:
    for paragraph in re.split(r"\n\s*\n", text):
        if _CODE_OR_TABLE.search(paragraph):
            continue
        without_markup = re.sub(r"[*`]", "", paragraph)
        yield from filter(_is_prose, _SENTENCE_GAP.split(" ".join(without_markup.split())))


def _is_prose(sentence: str) -> bool:
    words = sentence.split()
    return (
        len(words) in _WORDS
        and _SENTENCE.fullmatch(sentence) is not None
        and sentence.count("(") == sentence.count(")")
        and sum(_PLAIN_WORD.fullmatch(word) is not None for word in words) >= _LEAST_PLAIN_SHARE * len(words)
    )


def _distinct_sentences() -> Iterator[str]:
    seen = set()
    for text in _texts():
        for sentence in sentences_of(text):
            if sentence.lower() not in seen:
                seen.add(sentence.lower())
                yield sentence


def _texts() -> Iterator[str]:
    yield from (topics[name] for name in sorted(topics))
    for module in _modules(Path(sysconfig.get_path("stdlib"))):
        source = module.read_bytes()
        if b'"""' in source:
            yield from _docstrings(ast.parse(source))


def _modules(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.suffix == ".py":
            yield path
        elif (path / "__init__.py").exists() and not _SKIPPED_FOLDER.fullmatch(path.name):
            yield from _modules(path)


def _docstrings(node: ast.AST) -> Iterator[str]:
    if isinstance(node, _DOCUMENTED):
        yield ast.get_docstring(node) or ""
        for child in node.body:
            yield from _docstrings(child)
