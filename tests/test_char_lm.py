"""The character model example, on a small text and with a small model."""

import re
import unicodedata

import char_lm
import jax
import numpy as np
import pytest

TEXT = "Crème brûlée, 42 €.\nThe quick brown fox jumps over the lazy dog.\n\n" * 20


@pytest.fixture
def file(tmp_path):
    return tmp_path / "text.txt"


def test_it_learns_a_text_in_mixed_precision_and_reports(file, capsys):
    file.write_text(TEXT, encoding="utf-8")
    char_lm.main([str(file), "--steps", "100", "--hidden-size", "32", "--dtype", "bfloat16"])
    output, progress = capsys.readouterr()
    assert "100/100" in progress
    assert "quick brown fox" in output
    assert float(re.search(r"Held out: (\S+) bits per character", output)[1]) < 0.5
    assert re.search(r"Speed-up: \d+\.\d+x", output)


def test_the_demo_samples_in_one_fused_call_what_lax_scan_would(monkeypatch):
    model, prompt = char_lm.CharModel(alphabet_size=100), np.arange(char_lm.WINDOW)
    variables = jax.jit(model.init)(jax.random.key(0), prompt)
    compiled = char_lm.write.lower(model, variables, prompt, 400).compile()
    calls = re.findall(r'custom_call_target="(jaxrnn_[a-z]+)', compiled.as_text())
    assert sorted(calls) == ["jaxrnn_fwd", "jaxrnn_scan"]  # The prompt, and the sample.

    monkeypatch.setattr(char_lm.jaxrnn, "scan", jax.lax.scan)
    plain = jax.jit(lambda *arguments: char_lm.write.__wrapped__(model, *arguments, 400))
    np.testing.assert_array_equal(compiled(variables, prompt), plain(variables, prompt))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_encodings_and_line_endings_give_the_same_corpus(file, encoding, newline):
    file.write_text(TEXT, encoding=encoding, newline=newline)
    corpus = char_lm.load_corpus(file)
    assert "".join(corpus.alphabet[i] for i in [*corpus.training, *corpus.held_out]) == TEXT
    assert len(corpus.held_out) == len(TEXT) // 10


def test_decomposed_accents_give_the_same_text(file):
    file.write_text(unicodedata.normalize("NFD", TEXT), encoding="utf-8")
    assert char_lm.read_text(file) == TEXT


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"\xef\xbb\xbf \r\n", "empty"),
        (b"too short", "9 characters"),
        (TEXT.encode("cp1252"), "save it as UTF-8"),
        (b"data\0" * 50, "not text"),
    ],
    ids=["missing", "empty", "blank", "short", "undecodable", "binary"],
)
def test_a_bad_file_gets_one_line(file, content, message):
    if content is not None:
        file.write_bytes(content)
    with pytest.raises(SystemExit, match=message) as caught:
        char_lm.main([str(file)])
    assert str(file) in caught.value.code and "\n" not in caught.value.code


def test_the_default_text_repeats_no_paragraph():
    paragraphs = char_lm.default_text().split("\n\n")
    assert len(set(paragraphs)) == len(paragraphs) > 1000


@pytest.mark.parametrize("count", [10, 20_000])
def test_each_held_out_character_is_scored_once(count):
    table = np.array([[0.5, 0.25, 0.25], [0.1, 0.1, 0.8], [0.3, 0.6, 0.1]])
    tokens = np.random.default_rng(0).integers(3, size=count, dtype=np.int32)
    actual = char_lm.bits_per_character(lambda inputs: jax.numpy.log(table)[inputs], tokens)
    assert actual == pytest.approx(-np.log2(table[tokens[:-1], tokens[1:]]).mean(), rel=1e-5)
