"""The verdict at the end of a run: real Snakemake and the real report, on the stand-in trainings."""

from snaketune.report.render.page import write_page
from snaketune.store.problems import DataWarning
from snaketune.utils.files import read_json, write_json
from tests.workflow import stand_ins
from tests.workflow.cheap_project import CheapProject


def test_a_new_question_reruns_only_what_reports_and_the_warnings_come_last(tmp_path, monkeypatch):
    monkeypatch.setattr(stand_ins, "write_page", write_page)
    study = CheapProject(tmp_path / "study", a={"percent_sample": [0.5, 1]}).snakemake()
    study.edit("a", target=1.5, min_gain=0.1, extra_data=7, price_per_example=2)
    study.snakemake()
    assert "report" in study.ran
    assert set(study.ran) <= {"summary", "report", "lock_config", "log_experiment"}
    content = read_json(study.root / "results/a/forecast.json")
    assert (content["min_gain"], content["extra_data"][0]["examples"]) == (0.1, 7)
    assert study.output.index(f"a: {content['summary']}") < study.output.index("The report: ")

    audit = study.root / "results/a/data/audit.json"
    write_json(audit, read_json(audit) | {"warnings": [vars(DataWarning("Rows repeat.", ["7: ash"]))]})
    assert study.snaketune("report").rstrip().endswith("Warning for a: Rows repeat.\n    7: ash")
