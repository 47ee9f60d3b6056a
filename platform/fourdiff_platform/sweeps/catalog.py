"""The built-in studies, by name."""

from fourdiff_core.errors import InputError
from fourdiff_core.settings import suggestion
from fourdiff_platform.sweeps import paper, plus
from fourdiff_platform.sweeps.study import Study, read_study

STUDIES = {study.name: study for study in (*paper.STUDIES, *plus.STUDIES)}


def find_study(text: str) -> Study:
    if text in STUDIES:
        return STUDIES[text]
    if not text.lower().endswith((".yaml", ".yml", ".json")):
        hint = suggestion(text, list(STUDIES))
        raise InputError(f"There is no study {text!r}.{hint} Use one of {', '.join(STUDIES)}, or a .yaml file.")
    return read_study(text)
