"""The `jaxrnn` command: how it reads problems, and what it refuses."""

import io
import json
import sys

import pytest

from jaxrnn._cli import arguments, bench, descriptors, main
from jaxrnn._cli.case import Sizes


def refusal(capsys, *argv):
    assert main(argv) == 2
    out, err = capsys.readouterr()
    assert not out
    assert err.startswith("jaxrnn: error: ")
    assert err.count("\n") == 1
    return err


@pytest.mark.parametrize(
    ("text", "sizes", "name"),
    [
        ("l1t50mb168sic256slc512", Sizes(1, 50, 168, 512, 256), ""),
        ("sic7", Sizes(1, 1, 2, 7, 7), ""),
        ("mb3_l2_sic7_slc5_dic7_dlc7_t4", Sizes(2, 4, 3, 5, 7), ""),
        ('l2t4mb3_sic7_dhc9_dic7_n"speech:l3*2"', Sizes(2, 4, 3, 7, 9, 7), "speech:l3*2"),
        ("sic7nencoder", Sizes(1, 1, 2, 7, 7), "encoder"),
    ],
)
def test_problems_are_read_as_benchdnn_writes_them(text, sizes, name):
    assert descriptors.parse(text) == (sizes, name, "")
    assert descriptors.parse(str(sizes)) == (sizes, "", "")


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("", "l1t50mb168sic256slc512"),
        ("-L 2 -N 3 -C 5 -K 7 -T 4", "l2t4mb3sic7slc5"),
        ("t9mb9sic7 --batch-size 3", "l1t9mb3sic7slc7"),
    ],
)
def test_size_flags_override_defaults_and_problems(command, problem):
    (case,), _ = bench._cases(arguments.parse(["bench", *command.split()]))
    assert str(case.sizes) == problem


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_a_file_may_have_comments_and_several_problems_on_a_line(
    tmp_path, monkeypatch, newline, encoding
):
    lines = ["sic1 \\", "", "# sic8", '\tsic2n"é #2"  sic3 # it\'s "sic9', "sic4"]
    data = newline.join(lines).encode(encoding)
    (tmp_path / "problems").write_bytes(data)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    for path in (str(tmp_path / "problems"), "-"):
        cases, _ = bench._cases(arguments.parse(["bench", "--file", path]))
        found = [(case.sizes.hidden_size, case.name) for case in cases]
        assert found == [(1, ""), (2, "é #2"), (3, ""), (4, "")]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"--alg=LBR_GRU\nsic4\n", "line 1: expected a problem, got --alg=LBR_GRU"),
        (b"# nothing\n", "holds no problems"),
        ("sic4".encode("utf-16"), "not UTF-8"),
        (None, "cannot read"),
    ],
)
def test_a_bad_file_is_refused_before_anything_runs(capsys, tmp_path, data, message):
    path = tmp_path / "problems"
    if data:
        path.write_bytes(data)
    assert message in refusal(capsys, "bench", "--file", str(path))


def bench_file(capsys, tmp_path, text, *flags):
    (tmp_path / "shapes").write_text(text)
    status = main(["bench", "--file", str(tmp_path / "shapes"), "--format", "json", *flags])
    out, err = capsys.readouterr()
    return status, [result["problem"] for result in json.loads(out or "[]")], err.splitlines()


def test_a_projection_may_differ_from_the_initial_state_of_a_single_step(capsys, tmp_path):
    status, ran, (remark,) = bench_file(capsys, tmp_path, "mb3_sic5_dhc6_dic7", "--check")
    assert (status, ran) == (0, ["l1t1mb3sic7slc5dhc6dic7"])
    assert "runs with sic7" in remark


def test_problems_that_cannot_run_are_skipped_with_their_reasons(capsys, tmp_path):
    reasons = {
        "sic8dhc4": "dic must equal sic",
        "sic4slc": "expected a problem",
        "sic4dhc5dic4": "LSTM's projection",
        "t2000000000mb2000000000sic4": "GB of memory",
    }
    status, ran, lines = bench_file(capsys, tmp_path, "\n".join([*reasons, "sic3"]), "--cell=gru")
    assert (status, ran) == (3, ["l1t1mb2sic3slc3"])
    assert lines.pop() == "jaxrnn: skipped 4 of the problems."
    for number, (line, reason) in enumerate(zip(lines, reasons.values(), strict=True), start=1):
        assert f"line {number}: " in line and reason in line


def test_a_file_in_which_nothing_can_run_is_an_error(capsys, tmp_path):
    status, ran, lines = bench_file(capsys, tmp_path, "sic8dhc4")
    assert (status, ran, lines[-1]) == (2, [], "jaxrnn: error: none of the problems can run.")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "required"),
        ("run", "invalid choice"),
        ("bench --rep 3", "unrecognized arguments: --rep"),
        ("bench --cell lsmt", "invalid choice"),
        ("bench -N 0", "--batch-size: expected an integer from 1"),
        ("bench -T 1.5", "got '1.5'"),
        ("bench --repetitions 0", "--repetitions: expected"),
        ("bench --threads -1", "--threads: expected"),
        ("bench --threads 100000", "--threads must be at most"),
        ("bench --row-block 0", "--row-block: expected"),
        ("bench --depth-block 65537", "from 1 to 65536"),
        ("bench --check --tolerance nan", "finite"),
        ("bench --tolerance 1", "needs --check"),
        ("bench --activation relu", "needs --cell rnn or dense, got lstm"),
        ("bench --weight-scale per_tensor", "needs an 8-bit --dtype"),
        ("bench --dtype int8 --pass bwd", "is for inference, got --pass bwd"),
        ("bench --dtype int8 sic1slc65537", "at most 65536 rows"),
        ("bench --cell dense -L 2", "one layer"),
        ("bench --cell dense --direction sum", "no direction"),
        ("bench -L 1001", "at most 1000 layers"),
        ("bench -N 2000000000 -T 2000000000", "GB of memory"),
        ("bench sic4 l1t2", "sic, the size of the state, is missing"),
        ("bench sic4sic5", "sic is given twice"),
        ("bench sic4mb0", "mb must be from 1"),
        ("bench sic4ic3", "expected a problem"),
        ("bench t2sic4dic5", "dic must equal sic"),
        ("bench sic4dlc5", "dlc must equal dic"),
        ("bench sic4dhc5", "dic5 (it defaults to dhc)"),
        ("bench sic4dhc5dic4 --cell gru", "LSTM's projection"),
    ],
)
def test_a_bad_command_gets_one_line(capsys, command, message):
    assert message in refusal(capsys, *command.split())


def test_help_names_the_defaults(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["bench", "--help"])
    assert "(default: 168)" in capsys.readouterr().out
