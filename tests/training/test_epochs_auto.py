"""`epochs: auto`: a constant rate until validation stops improving, then a short decay from the best weights."""

import jiwer
import pyarrow.parquet as pq
import pytest

from snaketune.config.train import TrainConfig
from snaketune.evaluation.normalizers import basic
from snaketune.training.schedule import PlateauSchedule, Progress, expected_course
from tests.project import Trained
from tests.tiny import experiment
from tests.training.test_trainer import Killed, interrupt, kill

OVERFITS = {"epochs": "auto", "learning_rate": 0.02, "eval_steps": None, "dropout": 0.1}


def validations(trained):
    return {line["step"]: line["validation_loss"] for line in trained.history if "validation_loss" in line}


def test_it_stops_after_the_plateau_and_decays_from_the_best_weights_whatever_the_cap(project):
    prepared = project.prepare(experiment("causal_lm", dataset_size=12, train=OVERFITS))
    trained = prepared.train()
    *constant, end = validations(trained)
    best = min(constant, key=validations(trained).get)
    assert constant[-5] == best
    assert end == trained.outcome["steps"] == constant[-1] + 10
    assert [line["step"] for line in trained.history if line.get("returned_to_step") == best] == [constant[-1]]
    assert (trained.outcome["stopped_early"], trained.outcome["hit_cap"]) == (True, False)
    rates = [line["learning_rate"] / 0.02 for line in trained.history]
    rising = [step / 10 for step in range(1, 11)]
    assert rates == pytest.approx(rising + [1] * (end - 20) + rising[::-1])
    # The weights that had overfitted were left behind: the training loss is back up where it was.
    assert trained.losses[constant[-1]] > 1.2 * max(trained.losses[constant[-1] - 4 : constant[-1]])
    roomier = prepared.but(max_epochs=5000).train("roomier")
    assert (roomier.history, roomier.weights) == (trained.history, trained.weights)


def test_whisper_watches_a_few_clips_without_decoding_and_decodes_all_of_them_once(project, monkeypatch):
    monkeypatch.setattr("snaketune.training.schedule._FEWEST_WATCHED_PRETRAINED", 3)
    train = {"epochs": "auto", "steps": None, "eval_steps": None, "max_epochs": 3, "save_steps": 1}
    prepared = project.prepare(experiment("speech_seq2seq", dataset_size=12, data={"validation_size": 8}, train=train))
    trainer, seen = prepared.training(), {"score": [], "score_forced": []}
    for name, sizes in seen.items():
        real = getattr(trainer.task, name)
        setattr(trainer.task, name, lambda batch, s=sizes, r=real, **more: s.append(len(batch)) or r(batch, **more))
    trainer.run()
    trained = Trained(trainer.paths)
    assert list(validations(trained)) == [2, 4, 6, 8]  # A pretrained model cannot wait ten steps.
    assert (sum(seen["score_forced"]), sum(seen["score"])) == (4 * 3, 8)
    rows = pq.read_table(trained.paths.validation).to_pydict()
    said, heard = ([basic(text) for text in rows[column]] for column in ("reference", "hypothesis"))
    assert trained.outcome["validation"]["wer"] == pytest.approx(jiwer.wer(said, heard))
    with pytest.raises(Killed):
        interrupt(prepared.training("killed"), 7, kill).run()
    resumed = prepared.train("killed")
    assert (resumed.history, resumed.weights) == (trained.history, trained.weights)


@pytest.mark.parametrize("train", [{"steps": 9}, {"steps": None, "epochs": 2.5}, OVERFITS | {"max_epochs": 6}])
def test_the_expected_course_is_that_of_a_real_run_whose_length_is_known(project, train):
    settings = experiment("causal_lm", dataset_size=12, train=train | {"eval_steps": None, "learning_rate": 1e-3})
    trainer = project.prepare(settings).training()
    trainer.run()
    trained = Trained(trainer.paths)
    real = (trained.outcome["steps"], trained.history[-1]["examples"], len(validations(trained)))
    assert expected_course(trainer.params, len(trainer.examples)) == real


def test_a_run_killed_in_any_phase_ends_as_an_unbroken_one(project):
    prepared = project.prepare(experiment("causal_lm", dataset_size=12, train=OVERFITS | {"save_steps": 5}))
    whole = prepared.train("whole")
    end = whole.outcome["steps"]
    for step in (8, end - 22, end - 9, end - 3):  # warm-up, counting patience, at the turn, in the decay
        with pytest.raises(Killed):
            interrupt(prepared.training(), step, kill).run()
    prepared.train()
    resumed = prepared.train()  # A run that had ended trains no further.
    assert (resumed.history, resumed.weights) == (whole.history, whole.weights)


def test_a_run_that_is_still_improving_at_its_cap_says_so(project, messages):
    """Twelve rows make 15 windows: six epochs are 15 steps, and the decay adds 10."""
    trained = project.prepare(
        experiment("causal_lm", dataset_size=12, train=OVERFITS | {"learning_rate": 1e-3, "max_epochs": 6})
    ).train()
    assert (trained.outcome["hit_cap"], trained.outcome["stopped_early"], trained.outcome["steps"]) == (True, False, 25)
    assert "undertrained" in messages.text


@pytest.mark.parametrize(("losses", "hit_cap"), [([5, 4, 3, 2], True), ([5, 4, 3, 3], True), ([5, 4, 5, 6], False)])
def test_a_run_that_has_turned_worse_by_its_cap_is_not_undertrained(losses, hit_cap):
    progress = Progress()
    schedule = PlateauSchedule(TrainConfig(epochs="auto", batch_size=1), 40, progress, 1, is_pretrained=False)
    for progress.step, loss in zip(range(10, 50, 10), losses, strict=True):
        schedule.note_validation({"loss": loss}, False, False)
    assert (schedule.last_step, schedule.hit_cap) == (50, hit_cap)


@pytest.mark.parametrize(
    ("wers", "losses", "silent", "steps_per_epoch", "ends_at"),
    [
        ([1] * 9, [5] * 9, 0, 1, 3),  # A tie is no improvement.
        ([1] * 9, [9, 8, 7, 6, 6, 6, 6, 6, 6], 0, 1, 6),
        ([0.9, 0.8, 0.7, 0.6, 0.6, 0.6, 0.6, 0.6, 0.6], range(1, 10), 0, 1, 6),
        ([1] * 9, [5] * 9, 5, 1, 7),
        ([1] * 9, [5] * 9, 0, 40, 6),  # The sample must have been seen once.
    ],
)
def test_patience_runs_only_while_neither_score_improves_and_the_model_speaks(
    wers, losses, silent, steps_per_epoch, ends_at
):
    config, progress = TrainConfig(epochs="auto", batch_size=1, learning_rate=1, patience=2), Progress()
    schedule, ended = PlateauSchedule(config, 1000, progress, steps_per_epoch, is_pretrained=False), []
    for number, (wer, loss) in enumerate(zip(wers, losses, strict=True), start=1):
        progress.step = 10 * number
        ended += [number] * schedule.note_validation({"wer": wer, "loss": loss}, False, number <= silent)
    assert ended == [ends_at]
