"""Sizes and experiments share decoded audio and prepared rows. The steps run in this process."""

from snaketune.config.experiment import Experiment
from snaketune.data.prepare import parts, tokenizer
from snaketune.data.readers import audio
from snaketune.utils.files import remove
from snaketune.workflow.execution import perform
from snaketune.workflow.graph import Graph
from snaketune.workflow.paths import DECODED_AUDIO, ExperimentPaths
from tests.data.builders import ByteEncoder, write, write_speech


def test_a_second_size_decodes_only_the_new_clips_and_gives_the_same_bytes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("checkpoint/config.json", "{}")
    given = {"task": "speech_ctc", "data": {"source": write_speech("set", 60, seconds=1)}, "model": "./checkpoint"}
    graph = Graph(dict.fromkeys("ab", Experiment.model_validate(given)))

    def write_tokenizer(params):
        for folder in (params.paths.tokenizer, params.paths.published_tokenizer):
            write(f"{folder}/vocab.json", "{}")

    monkeypatch.setattr(tokenizer, "train_tokenizer", write_tokenizer)
    monkeypatch.setattr(tokenizer, "check_later_settings", lambda _: None)
    monkeypatch.setattr(parts, "load_encoder", lambda *_: ByteEncoder())
    calls, decode = [], audio.decode_segments
    monkeypatch.setattr(audio, "decode_segments", lambda *arguments: calls.append(1) or decode(*arguments))

    def decoded_for(name, size, forced=False):
        *earlier, pool = graph.upstream(graph.job("encode", name, part=f"size_{size}"))
        for job in earlier:
            if not graph.is_current(job):
                perform(job)
                graph.forget()
        calls.clear()
        perform(pool, forced=forced)
        return len(calls)

    assert [decoded_for(*pool) for pool in [("a", 10), ("a", 25), ("b", 25), ("b", 5), ("b", 26)]] == [10, 15, 0, 0, 1]
    pool = ExperimentPaths("a").rows("size_25")
    from_earlier_clips = pool.read_bytes()
    remove(DECODED_AUDIO)
    assert decoded_for("a", 25, forced=True) == 25
    assert pool.read_bytes() == from_earlier_clips
