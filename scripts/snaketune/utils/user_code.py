"""Functions that the config names as `file.py:function`: running them, and knowing when one has changed."""

import ast
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from snaketune.utils.digests import digest_file, digest_json
from snaketune.utils.errors import UserError

FUNCTION_PATTERN = r".+\.py:[^\W\d]\w*"
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def file_and_name(function: str) -> tuple[Path, str]:
    file, _, name = function.rpartition(":")
    return Path(file).expanduser(), name


@contextmanager
def as_users_code(file: Path, subject: str) -> Iterator[None]:
    """It may import its neighbours, and its errors name its own line."""
    folder = str(file.absolute().parent)
    sys.path.append(folder)
    try:
        yield
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        place = f", line {own[-1].lineno} ({own[-1].line})" if own else ""
        raise UserError(f"{subject}{place} failed: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)


def function_digest(function: str) -> str:
    """Covers the function and what it uses of its file and its neighbours, but no comment and no other function."""
    file, name = file_and_name(function)
    statements = [each for each in _parsed(file).body if not ast.unparse(each).startswith("if __name__ == '__main__'")]
    own = {each.name for each in statements if isinstance(each, _DEFINITIONS)}
    if not any(name in _names(each) or "*" in _names(each) for each in statements):
        raise UserError(f"{file} has no function {name}.")
    needed: set[str] = {name}
    while True:
        used = [each for each in statements if not (bound := _bound(each, own)) or bound & needed]
        if needed >= (reached := needed.union(*map(_names, used))):
            break
        needed = reached
    neighbours = sorted(_neighbours(used, file.parent, {file}) - {file})
    return digest_json([name, list(map(ast.unparse, used)), list(map(digest_file, neighbours))])


def _parsed(file: Path) -> ast.Module:
    try:
        tree = ast.parse(source := file.read_bytes())
    except OSError as error:
        raise UserError(f"{file}: {error.strerror}. Relative paths start at {Path.cwd()}.") from error
    except (SyntaxError, ValueError) as error:
        raise UserError(f"{file} is not valid Python: {error}") from error
    if b"__doc__" in source or b"getdoc" in source:  # A judge's prompt may be a docstring.
        return tree
    for node in ast.walk(tree):
        if isinstance(node, (ast.Module, *_DEFINITIONS)) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    return tree


def _names(node: ast.AST) -> set[str]:
    found = set()
    for each in ast.walk(node):
        if isinstance(each, ast.alias):
            found.add(each.asname or each.name.partition(".")[0])
        elif isinstance(each, ast.Name):
            found.add(each.id)
    return found | ({node.name} if isinstance(node, _DEFINITIONS) else set())


def _bound(statement: ast.stmt, own: set[str]) -> set[str]:
    """Gives the names through which alone it matters: none for what may change anything, as a call or registry does."""
    if isinstance(statement, _DEFINITIONS):
        return set() if any(own & _names(each) for each in statement.decorator_list) else {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return _names(statement) - {"*"}
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        if all(isinstance(each, ast.Name) for each in targets):
            return set().union(*map(_names, targets))
    return set()


def _neighbours(statements: list[ast.stmt], folder: Path, found: set[Path]) -> set[Path]:
    """Adds the modules and packages beside the file that these import, however indirectly."""
    for node in (node for statement in statements for node in ast.walk(statement)):
        modules = [each.name for each in node.names] if isinstance(node, ast.Import) else []
        modules += [node.module] if isinstance(node, ast.ImportFrom) and node.module else []
        for top in (module.partition(".")[0] for module in modules):
            for file in (*folder.glob(f"{top}.py"), *folder.glob(f"{top}/**/*.py")):
                if file not in found:
                    found.add(file)
                    _neighbours(_parsed(file).body, folder, found)
    return found
