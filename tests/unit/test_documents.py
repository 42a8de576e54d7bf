import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podsteward.core.documents import MAX_BYTES, parse_documents
from podsteward.core.errors import Problem


def read(data):
    return [
        each.value
        for each in parse_documents(data if isinstance(data, bytes) else data.encode(), source="f")
    ]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("yes", True), ("n", False), ("Off", False), ("oFF", "oFF"), ("'true'", "true"), ("~", None),
        ("0644", 420), ("0o17", 15), ("0x1F", 31), ("1_000", 1000), ("1e3", 1000), ("0.5", 0.5),
        ("1:30", "1:30"), ("2024-01-02", "2024-01-02"), ("1.2.3", "1.2.3"), ("=", "="), ("!!str 1", "1"),
        ("100m", "100m"), ("20%", "20%"),
    ],
)  # fmt: skip
def test_scalars_are_read_as_kubectl_reads_them(text, value):
    (document,) = read(f"key: {text}")
    assert document["key"] == value and type(document["key"]) is type(value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["---\r\n# a comment\r\n---\r\na: é\r\n", '{\n\t"a": "é"\n}'])
def test_encodings_line_ends_and_empty_documents(text, encoding):
    assert read(text.encode(encoding)) == [{"a": "é"}]


def test_json_may_escape_a_surrogate_pair():
    assert read('{"a": "\\ud83d\\ude00"}') == [{"a": "😀"}]


def test_anchors_give_copies_and_merges_yield_to_own_keys():
    (document,) = read("a: &base {x: [1], z: 1}\nb: {z: 2, <<: *base}")
    assert document["b"] == {"x": [1], "z": 2} and document["b"]["x"] is not document["a"]["x"]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a:\n  b: 1\n  b: 2", "f:3: a.b: this key is repeated"),
        ("a:\n\tb: 1", "f:2: b: a tab"),
        ("a: {{ .Values.x }}", "template"),
        ("a: &loop [*loop]", "no anchor"),
        ("[" * 5000, "nest"),
        (BOMB, "aliases expand"),
        (b"\x00\xff\xfe", "not text"),
        (b" " * (MAX_BYTES + 1), "larger than"),
    ],
    ids=range(8),
)
def test_bad_files_are_refused_by_name(text, message):
    with pytest.raises(Problem, match=message):
        read(text)


def test_a_syntax_error_does_not_quote_a_line_that_may_hold_a_token():
    with pytest.raises(Problem) as problem:
        read("token: secret-value: x")
    assert "secret" not in str(problem.value)


@given(st.text("ab01:-[]{},&*!<|>#'\"\n \t_.ex+?", max_size=30))
def test_any_text_is_read_or_refused(text):
    with contextlib.suppress(Problem):
        assert None not in read(text)
