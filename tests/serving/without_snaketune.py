"""Prints what the code in each exported model's card answers to the `questions.json` beside the models."""

import json
import re
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np


def answers(folder, questions):
    code = re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(encoding="utf-8"), re.S)[1]
    exec(code.replace("path/to/this/folder", str(folder)), defined := {})
    return [defined["answer"](np.float32(each["samples"]) if isinstance(each, dict) else each) for each in questions]


if __name__ == "__main__":
    sys.modules["snaketune"] = sys.modules["peft"] = None
    with suppress(ImportError):
        import snaketune

        sys.exit(f"{snaketune} can be imported")
    root = Path(sys.argv[1])
    asked = json.loads((root / "questions.json").read_text(encoding="utf-8"))
    print(json.dumps({name: answers(root / name, questions) for name, questions in asked.items()}))
