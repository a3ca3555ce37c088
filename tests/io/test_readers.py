"""File readers on well-formed files, common format variants and malformed input."""

import gzip
import io
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.datasets import load_svmlight_file

from maxent.io import (
    cells,
    read_conll,
    read_conllu,
    read_svmlight,
    read_table,
    read_tableaux,
    source,
)

DATA = Path(__file__).parents[1] / "data"
ROWS = [
    ["age", "income", "city", "label"],
    ["31", "1234.5", "Zürich", "NA"],
    ["45", "", "São Paulo", "007"],
    ["28", "-0.25", "NA", "café"],
    ["52", "980", "", "007"],
]
CLEAN_CSV = "".join(",".join(row) + "\n" for row in ROWS)


def join_rows(sep, format_cell=str):
    return "".join(sep.join(map(format_cell, row)) + "\n" for row in ROWS)


def parse_table(text, **arguments):
    return read_table(io.BytesIO(text if isinstance(text, bytes) else text.encode()), **arguments)


def assert_expected_table(X, y):
    assert [name.lower() for name in X] == ROWS[0][:-1]
    assert_array_equal(X.iloc[:, :2], [[31, 1234.5], [45, np.nan], [28, -0.25], [52, 980]])
    assert X.iloc[:, 2].fillna("").tolist() == [row[2] for row in ROWS[1:]]
    assert y.tolist() == ["NA", "007", "café", "007"]


@pytest.mark.parametrize("use_arrow", [True, False])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN_CSV,
        *map(CLEAN_CSV.encode, ["utf-8-sig", "utf-16", "cp1252"]),
        gzip.compress(CLEAN_CSV.encode("utf-16"), mtime=0),
        *(
            CLEAN_CSV.replace("\n", end)
            for end in ("\r\n", "\r", "\r\r\n", "\n\n", ",,\n", "\n , ,,\n")
        ),
        CLEAN_CSV.rstrip(),
        CLEAN_CSV.replace("age,income", "AGE,Income").replace("label", "LABEL"),
        CLEAN_CSV.replace("1234.5", '"$1,234.50"').replace("-0.25", "\u221225%"),
        *map(join_rows, ["\t", "|", " , ", "\u00a0;"]),
        join_rows(", ", '"{}"'.format),
        join_rows(";").replace(".", ","),
        "sep=;\n" + join_rows(";").replace(".", ",").replace("1234", "1.234"),
    ],
    ids=lambda content: repr(content[:40]),
)
def test_table_encodings_delimiters_and_number_formats(content, use_arrow, monkeypatch):
    if not use_arrow:
        monkeypatch.setattr(cells, "_read_with_arrow", lambda *_: None)
    assert_expected_table(*parse_table(content, target="Label"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Survey 2024\n\n" + CLEAN_CSV, "begins on line 3, below 'Survey 2024'"),
        ("Survey,,,\n,,,\nDone by me, today\n" + CLEAN_CSV, "begins on line 4"),
        (CLEAN_CSV + "9,9,Rome,\n", "line 6: 'label' is empty"),
        (CLEAN_CSV + ",".join(ROWS[0]), "line 6: the header is repeated"),
        (CLEAN_CSV.replace("45,,", "45,N/A,"), "1 cells such as 'N/A' are read as missing"),
    ],
)
def test_skipped_content_raises_a_warning(content, message):
    with pytest.warns(UserWarning, match=message):
        assert_expected_table(*parse_table(content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "\n" + CLEAN_CSV.replace("28", "old"),
            r"line 5: 'age' is numeric, but contains 'old'.*--categorical",
        ),
        ('a,b,y\n1,"two\nlines",p\n\n1,c,q\nx,c,p\n', "line 6: 'a' is numeric"),
        ("a;y\n1.234;p\n2;q\n", r"line 2: 'a' is 1\.234, which could be.*--decimal"),
        ("a\ty\n12\tp\n1,234\tq\n", r"line 3: 'a' is 1,234, which could be.*--decimal"),
        (CLEAN_CSV + "1,2\n", r"line 6: the row has 2 cells, but the table has 4.*--sep"),
        (CLEAN_CSV.replace("Zürich", '"Zürich'), "line 2: a cell begins with a quote"),
        (
            "a,b,y\n" + "1,5,2,p\n3,5,2,q\n" * 3,
            "line 1: the row has 3 cells, but the rows below have 4",
        ),
        ("2019,2020,2021\n5,3,1\n4,4,0\n", r"line 1: .* could be names or data.*--no-header"),
        ("old,4,7,p\n5,3,1,p\n4,4,0,q\n", "could be names or data"),
        ("a,a,y\n1,2,3\n", "two columns named 'a'"),
        ("a,y\n", "a header, but no rows"),
        (" \n", "is empty"),
        (b"PK\x03\x04\x00\x00", "not text|usual encoding"),
        (gzip.compress(CLEAN_CSV.encode(), mtime=0)[:-9], "damaged gzip"),
    ],
)
def test_ambiguous_or_malformed_table_error_names_line_and_flag(content, message):
    with pytest.raises(ValueError, match=message), warnings.catch_warnings(action="ignore"):
        parse_table(content)


@pytest.mark.parametrize("text", ["≥65", "\u22125", "√ ∞ →", "£5", "so\xadft", "Köln"])
def test_utf_8_is_not_misdetected_as_another_encoding(text):
    assert parse_table("y,g\n" + f"a,<{text}\nb,<18\n" * 3)[1][0] == f"<{text}"


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_stray_quotes_and_title_detection_drop_no_rows():
    assert len(parse_table('text\ty\n"Hi\tham\nwin\tspam\nit is 5"\tham\n')[1]) == 3
    assert parse_table(",,a\n1,2,b\n3,4,a\n", header=False)[1].tolist() == ["a", "b", "a"]
    assert list(parse_table("My data, 2024\nx,y\n1,a\n2,b\n", target="y")[0]) == ["x"]
    with pytest.raises(ValueError, match="If this line is the header"):
        parse_table("My data, today\nx,y\n1,a\n2,b\n")
    with pytest.raises(ValueError, match="line 2: '#Paris'"):
        read_conll(io.StringIO("I\tO\n#Paris\nlove\tO\n"))


def test_unnamed_column_gets_a_unique_name():
    assert parse_table("x1,,y\n1,5,a\n2,7,b\n")[0].to_dict("list") == {"x1": [1, 2], "x1_": [5, 7]}


def test_explicit_options_resolve_ambiguity():
    assert parse_table("a;y\n1.234;p\n", decimal=",")[0]["a"].tolist() == [1234]
    assert parse_table("a;b;y\n1.234;0.5;p\n")[0]["a"].tolist() == [1.234]
    assert parse_table("a,y\n1,p\n2,p\nold,q\n", categorical="a")[0]["a"].tolist() == [
        "1",
        "2",
        "old",
    ]
    assert list(parse_table("2019,2020,2021\n5,3,1\n", header=True, ignore=[0])[0]) == ["2020"]
    assert parse_table("a,y\n1,é\n".encode("cp850"), encoding="cp850")[1].tolist() == ["é"]
    with pytest.raises(ValueError, match=r"--target .* names 'z'.*Expected one of 'a', 'y'"):
        parse_table("a,y\n1,2\n", target="z")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("10 -2", [10, -2]),
        ("1.0 0.0", [1.0, 0.0]),
        ("1 1.0", ["1", "1.0"]),
        ("+1 -1", ["+1", "-1"]),
        ("nan 1", ["nan", "1"]),
    ],
)
def test_label_is_numeric_only_if_conversion_is_lossless(labels, expected):
    y = parse_table("a,y\n" + "".join(f"1,{label}\n" for label in labels.split()))[1]
    assert repr(y.tolist()) == repr(expected)


def test_headerless_unquoted_and_space_delimited_files():
    with pytest.warns(UserWarning, match="no header"):
        X, y = parse_table(
            'ham\t"Hello," she said, and then went on at some length\nspam\t"Win\nham\tok"\n',
            target=0,
        )
    assert X["x1"].tolist()[1:] == ['"Win', 'ok"'] and y.tolist() == ["ham", "spam", "ham"]
    with pytest.warns(UserWarning, match="no header"):
        X, y = parse_table("7 set 1,000 N\n9  rose to V\n8 set by N\n")
    assert X.to_numpy().tolist() == [[7, "set", "1,000"], [9, "rose", "to"], [8, "set", "by"]]
    assert list(parse_table('"a","y"\n"1",5,"p"\n"2",6,"q"\n')[0]) == ["x0", "a"]


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (range(100, 130), "identifiers.*--ignore"),
        ([f"C-{n * n}" for n in range(30)], "identifiers"),
        ([f"this is text number {n}" for n in range(30)], "free text.*--text"),
        (["02134", "10001"] * 15, "codes such as '02134'"),
        (["15.01.2024", "16.01.2024"] * 15, "dates"),
    ],
)
def test_suspicious_columns_raise_a_warning(column, message):
    frame = pd.DataFrame({"a": column, "b": np.arange(30) ** 2, "y": 1})
    with pytest.warns(UserWarning, match=message) as caught:
        X, _ = parse_table(frame.to_csv(index=False))
    assert len(caught) == 1 and X["a"].tolist() == list(column)


@given(
    st.lists(
        st.tuples(
            st.floats(allow_nan=False, allow_infinity=False), st.text('ab",;\n é', min_size=1)
        ),
        min_size=2,
    ),
    st.sampled_from(",;\t"),
)
def test_pandas_csv_output_round_trips(rows, sep):
    frame = pd.DataFrame(
        [(number, f"<{text}>", "p") for number, text in rows], columns=["a", "b", "y"]
    )
    decimal = ",."[sep == ","]
    with warnings.catch_warnings(action="ignore"):
        X, _ = parse_table(frame.to_csv(index=False, sep=sep, decimal=decimal), decimal=decimal)
    assert X.to_numpy().tolist() == frame[["a", "b"]].to_numpy().tolist()


def test_svmlight_matches_scikit_learn(monkeypatch):
    monkeypatch.setattr("maxent.io.svmlight._BLOCK_SIZE", 1_000)
    expected, labels = load_svmlight_file(DATA / "heart_scale")
    X, y = read_svmlight(DATA / "heart_scale")
    assert_array_equal(X.toarray(), expected.toarray())
    assert_array_equal(y, labels)
    with pytest.raises(ValueError, match="line 271: '3:x' has no finite number"):
        read_svmlight(io.StringIO((DATA / "heart_scale").read_text() + "1 3:x"))


def test_svmlight_index_bases_feature_counts_and_missing_labels():
    def parse_svmlight(text, **arguments):
        X, y = read_svmlight(io.StringIO(text), **arguments)
        return X.toarray().tolist(), y if y is None else y.tolist()

    assert parse_svmlight("# c\n\n2\t2:1e1  0:+.5 \n-1\n") == ([[0.5, 0, 10], [0, 0, 0]], [2, -1])
    assert parse_svmlight("1:3\n2:4", zero_based=True, n_features=4) == (
        [[0, 3, 0, 0], [0, 0, 4, 0]],
        None,
    )
    with pytest.warns(UserWarning, match="past the first 1"):
        assert parse_svmlight("0.5 1:3 2:4", n_features=1) == ([[3]], [0.5])
    with pytest.raises(ValueError, match="line 3: the row has the index 0"):
        parse_svmlight("1 1:1\n#\n1 0:1", zero_based=False)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,2 1:1", "'1,2' is not a valid label"),
        ("nan 1:1", "is not a valid label"),
        ("1 2", "'2' is not an index:value pair"),
        ("1 -1:1", "no nonnegative integer"),
        ("1 1.5:1", "no nonnegative integer"),
        ("1 1:1e999", "no finite number"),
        ("1 1:2:3", "no finite number"),
        ("1 1000000001:1", "past the limit of 1,000,000,000"),
        ("1 " + "9" * 30 + ":1", "past the limit"),
        ("1 2:1 2:1", "same index twice"),
        ("2:1", "no label"),
    ],
)
def test_bad_svmlight(line, message):
    with pytest.raises(ValueError, match=f"line 3: .*{message}"):
        read_svmlight(io.StringIO(f"1 1:1\n\n{line}\n"))


def test_conll_encodings_comments_and_separators(monkeypatch):
    content = b"\xef\xbb\xbfRoom NN O\r\n# SYM O\r\n5 CD B-NUM\r\n\r\n# SYM O\r\nend NN O"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(content))))
    X, y = read_conll("-")
    assert X == [[("Room", "NN"), ("#", "SYM"), ("5", "CD")], [("#", "SYM"), ("end", "NN")]]
    assert y == [["O", "O", "B-NUM"], ["O", "O"]]
    text = "-DOCSTART-\tO\n\n# sent_id = 1\nNew York\tB\n\u00a0\tO\t\n\t\n#\tO\n"
    assert read_conll(io.StringIO(text)) == (
        [[("New York",), ("\u00a0",)], [("#",)]],
        [["B", "O"], ["O"]],
    )
    with pytest.raises(ValueError, match="line 3: 'c O' has 2 columns, but most lines have 3"):
        read_conll(io.StringIO("a N O\nb N O\nc O\n"))


def format_conllu_line(*fields):
    return "\t".join([*fields, *"_" * (10 - len(fields))]) + "\n"


def test_conllu_keeps_only_words():
    text = (
        "# text = du 10 000\n"
        + format_conllu_line("1-2", "du")
        + format_conllu_line("1", "de", "_", "ADP")
        + format_conllu_line("2", "#")
    )
    text += (
        format_conllu_line("2.1", "est", "_", "AUX")
        + format_conllu_line("3", "10 000", "_", "NUM")
        + "\n"
        + format_conllu_line("1", "_", "_", "X")
    )
    assert read_conllu(io.StringIO(text)) == (
        [[("de",), ("#",), ("10 000",)], [("_",)]],
        [["ADP", None, "NUM"], ["X"]],
    )
    with pytest.raises(ValueError, match="line 7: the word ID is '1'; expected 4"):
        read_conllu(io.StringIO(text.replace("\n\n", "\n")))
    with pytest.raises(ValueError, match=r"line 1: .* ten fields"):
        read_conllu(io.StringIO("1\tword\tNOUN\n"))


@pytest.mark.parametrize(
    "text",
    [
        "\t\t\tOnset, high\tMax\n\t\t\tO\tM\na\tta\t 0.5 \t\t 2 \n\ta\t\t1\na\tat\t3\n\nb\tb\n",
        'Input,Output,Frequency,"Onset, high",Max\na,ta,0.5,,2\n,a,0,1,0\na,at,3,,\nb,b,,,\n',
        "My grammar;;;;\n;;;Onset, high;Max\na;ta;0,5;;**\n;a;;*!;\na;at;3;;\nb;b;;;\n",
    ],
)
@pytest.mark.filterwarnings("ignore:.*begin on line 2")
def test_tableaux(text):
    X, y, groups, candidates = read_tableaux(io.StringIO(text))
    assert X.to_dict("list") == {"Onset, high": [0, -1, 0, 0], "Max": [-2, 0, 0, 0]}
    assert (y.tolist(), groups.tolist()) == ([0.5, 0, 3, 0], [0, 0, 1, 2])
    assert candidates.tolist() == ["ta", "a", "at", "b"]


def test_the_word_total_may_be_a_candidate():
    text = "In,Out,Freq,C\ntotal,tota,1,1\n,toal,2,1\n,total,3,0\n"
    assert read_tableaux(io.StringIO(text)).y.tolist() == [1, 2, 3]


def test_combining_accent_does_not_split_a_tableau():
    text = "In,Out,Freq,C\np\u00e9,a,1,1\npe\u0301,b,2,0\n"
    assert read_tableaux(io.StringIO(text)).groups.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,b,1,x", "line 2: 'C' is numeric, but contains 'x'"),
        ("a,b,1,1\n,c,-1,0", "line 3: the frequency is negative"),
        (",b,1,1", "line 2: the first candidate has no input"),
        ("a,b,1,1,1", "line 2: the row has more cells"),
        ("", "no candidates"),
        ("a,b,1,1\n,c,2,0\nTotal,,3,1", "line 4: the row appears to contain the totals"),
        (
            "a,b,5,1\nc,d,1,1\n,e,2,0\n,TOTAL:,3,1\nf,g,1,1",
            "line 5: the row appears to contain the totals",
        ),
    ],
)
def test_bad_tableaux(rows, message):
    with pytest.raises(ValueError, match=message):
        read_tableaux(io.StringIO("In,Out,Freq,C\n" + rows))


READERS = read_table, read_svmlight, read_conll, read_conllu, read_tableaux


@pytest.mark.parametrize("reader", READERS)
def test_overlong_line_is_rejected_before_the_rest_is_read(reader, tmp_path):
    block = gzip.compress(b"1 " * (source.MAX_LINE_BYTES // 8), 1)
    (path := tmp_path / "long.gz").write_bytes(
        gzip.compress(b"1 1:1\n") + block * 5 + b"\x1f damage"
    )
    with pytest.raises(ValueError, match="line 2: the line is longer than the limit of 32,000,000"):
        reader(path)


FRAGMENTS = [
    *'01,;:.\t\n\r"#* _-é\u00a0\x1c',
    "\n\n",
    "a",
    "1:2",
    "1e9",
    "NA",
    "qid:",
    "sep=",
    format_conllu_line("1", "a"),
    CLEAN_CSV,
    "\t\t\tC\n",
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("reader", READERS)
@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join).map(str.encode)
    | st.binary(max_size=20)
)
def test_arbitrary_content_gives_a_result_or_a_reader_error(reader, content):
    try:
        X, y, *_ = reader(io.BytesIO(content))
    except ValueError as error:
        assert type(error) is ValueError and ("The file" in str(error) or "--sep" in str(error))
    else:
        assert y is None or len(y) == (X.shape[0] if hasattr(X, "shape") else len(X)) > 0
