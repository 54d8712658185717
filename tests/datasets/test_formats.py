"""Encodings, file formats, folders, and small files that stand for huge tables."""

import gzip
import lzma
import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from pyarrow import parquet
from shell import fedrig as command
from shell import write
from tables import column, patients, read, saved, zipped

from fedrig.errors import BadInput

WORDS = {
    "cp1250": ("Věk", "Pohlaví", "muž", "žena", "zemřel", "přežil"),
    "cp1251": ("Возраст", "Пол", "мужской", "женский", "выздоровел", "скончался"),
    "cp1252": ("Âge", "Sexe", "garçon", "fille", "guéri", "décédé"),
    "cp1254": ("Yaş", "Cinsiyet", "Erkek", "Kadın", "Sağlıklı", "Hasta"),  # noqa: RUF001
    "gbk": ("患者年龄", "性别", "男性", "女性", "已经康复", "仍在治疗"),
    "shift_jis": ("年齢", "性別", "男性", "女性", "あり", "なし"),
}


def in_language(encoding, rows=60):
    age, sex, man, woman, yes, no = WORDS[encoding]
    frame = patients(rows).replace({"M": man, "F": woman, "yes": yes, "no": no})
    return saved(frame.rename(columns={"age": age, "sex": sex}), encoding=encoding)


@pytest.mark.parametrize("encoding", WORDS)
def test_a_legacy_encoding_is_read_and_named(encoding):
    table, (age, sex, *values) = read(in_language(encoding)), WORDS[encoding]
    assert [each.name for each in table.schema.columns] == [age, "bmi", sex]
    assert {*table.schema.columns[2].categories, *table.schema.classes} == set(values)
    assert f'which gives "{age}"' in table.notes[0] and "--set encoding=" in table.notes[0]


def test_the_encoding_can_be_given_and_a_wrong_one_is_refused():
    file = saved(patients().rename(columns={"age": "年龄"}), encoding="gbk")
    assert "taken to be in" in read(file).notes[0]
    table = read(file, encoding="gbk")
    assert table.schema.columns[0].name == "年龄" and not table.notes
    for encoding, message in (("utf-8", "not text in utf-8"), ("klingon", "no encoding")):
        with pytest.raises(BadInput, match=message):
            read(file, encoding=encoding)


def test_an_accent_far_into_a_file_counts():
    frame = patients(30_000, ward="east")
    frame.loc[29_990:, "ward"] = "très élevé"
    assert column(read(saved(frame, encoding="cp1252")), "ward")[0].categories == [
        "east",
        "très élevé",
    ]


def test_a_terminal_that_knows_only_ascii_still_gets_the_table():
    file = saved(patients(ward="Süd"))
    done = command(
        "data", file, "--target", "outcome", env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert done.returncode == 0 and "200 rows, 4 inputs" in done.stdout


def assert_same(table, frame):
    twin = read(frame, "twin.csv")
    assert table.schema == twin.schema and table.sha256 == twin.sha256


@pytest.mark.parametrize("ending", ["sav", "dta", "xpt"])
def test_a_statistics_package_s_file_is_its_csv_twin(ending):
    getattr(pyreadstat, f"write_{ending.replace('xpt', 'xport')}")(
        patients(), file := f"t.{ending}"
    )
    assert_same(read(file), patients())
    Path(file).write_bytes(Path(file).read_bytes()[:150])
    with pytest.raises(BadInput, match="cannot be read"):
        read(file)


@pytest.mark.parametrize("ending", ["sav", "dta"])
def test_value_labels_name_categories_and_mark_gaps(ending):
    frame = patients()
    coded = frame.assign(sex=1 + (frame.sex == "M"), outcome=(frame.outcome == "yes").astype(int))
    coded.loc[3, "age"], frame.loc[3, "age"] = 999, np.nan
    labels = {
        "sex": {1: "F", 2: "M"},
        "outcome": {0: "no", 1: "yes"},
        "age": {999: "Not measured", 20: "none"},
    }
    getattr(pyreadstat, f"write_{ending}")(coded, f"t.{ending}", variable_value_labels=labels)
    assert_same(read(f"t.{ending}"), frame)


def test_arff_with_quotes_comments_gaps_and_declared_digits():
    lines = [f"{20 + n},'{'ab'[n % 2]}, c',{n % 3},{'yes' if n % 4 else 'no'}" for n in range(40)]
    header = "% A note\n@RELATION r\n@attribute 'Age (y)' REAL\n@attribute ward {'a, c','b, c'}\n"
    header += "@attribute grade {0,1,2}\n@attribute outcome {no,yes}\n\n@data\n"
    table = read(write("t.arff", header + "\n".join([*lines, "% the end", "?,'a, c',1,no"])))
    assert table.counts() == {"rows": 41, "features": 3, "classes": {"no": 11, "yes": 30}}
    assert [each.categories for each in table.schema.columns] == [[], ["a, c", "b, c"], list("012")]
    np.testing.assert_array_equal(column(table, "Age (y)")[1], [*range(20, 60), np.nan])


@pytest.mark.parametrize(
    "frame",
    [patients(), patients().assign(age="old", bmi="high"), patients().assign(sex=500)],
    ids=["mixed", "words", "rising numbers"],
)
@pytest.mark.parametrize("name", ["t.data", "t.xlsx"])
def test_a_table_with_no_header_loses_no_row_and_goes_by_position(frame, name):
    frame = frame.assign(age=frame.age if frame.age.dtype.kind == "O" else frame.age / 10)
    table = read(saved(frame, name, header=False), target="4")
    assert table.counts()["classes"] == frame.outcome.value_counts().to_dict()
    assert [each.name for each in table.schema.columns] == ["1", "2", "3"]
    assert len(read(name, target="5", header=False, rename={"4": "5"}).rows) == 200


def test_a_header_of_years_is_a_header_and_the_user_has_the_last_word():
    frame = pd.DataFrame(np.random.default_rng(0).random((40, 3)), columns=[2019, 2020, 2021])
    assert len(read(frame.assign(y=[0, 1] * 20), target="y").rows) == 40
    file = saved(frame.assign(y=[0, 1] * 20).set_axis([9, 7, 8, 1], axis=1))
    assert [len(read(file, target=t, header=h).rows) for t, h in (("4", None), ("1", True))] == [
        41,
        40,
    ]


def test_names_that_differ_in_case_are_two_columns():
    frame = patients(b=np.arange(200) % 7, B=np.arange(200) % 3)
    assert column(read(frame, drop=["b"]), "B")[1].max() == 2
    assert len(read(frame).schema.columns) == 5


@pytest.mark.parametrize("ending", ["csv", "csv.gz", "parquet", "zip"])
def test_a_folder_of_like_files_is_one_table_whose_files_group_the_rows(ending):
    frame = patients(240)
    for number in range(12):
        part = frame[20 * number : 20 * number + 20]
        part = part[part.columns[:: -1 if number == 5 and ending == "csv.gz" else 1]]
        saved(part, f"wards/p{number:02}.{ending.replace('zip', 'csv')}")
    write("wards/README.txt", "Twelve patients.")
    files = {file.name: file.read_bytes() for file in Path("wards").iterdir()}
    Path("wards.zip").write_bytes(zipped(files))
    table = read("wards.zip" if ending == "zip" else "wards")
    np.testing.assert_array_equal(table.rows.values, read(frame).rows.values)
    assert table.groups.names[0] == "p00" and table.groups.codes.tolist() == [
        n // 20 for n in range(240)
    ]


def test_unlike_files_and_other_archives_are_explained():
    saved(patients(), "wards/a.csv"), saved(patients().drop(columns="bmi"), "wards/b.csv")
    with pytest.raises(BadInput, match=r'b\.csv and a\.csv have other columns.*"bmi"'):
        read("wards")
    with tarfile.open("t.tar.gz", "w:gz") as archive:
        archive.add("wards")
    Path("cut.gz").write_bytes(gzip.compress(Path("wards/a.csv").read_bytes())[:-30])
    Path("empty").mkdir()
    for file, cause in (("t.tar.gz", "tar archive"), ("cut.gz", "unpacked"), ("empty", "no table")):
        with pytest.raises(BadInput, match=cause):
            read(file)


def with_stray_cell(place):
    book = openpyxl.load_workbook(saved(patients(), "t.xlsx"))
    book.active[place] = 1
    book.save("t.xlsx")
    return "t.xlsx"


def with_repeated_text():
    book = zipfile.ZipFile(saved(patients(20_000, note="xyzzy"), "t.xlsx"))
    parts = {name: book.read(name).replace(b"xyzzy", b"x" * 400_000, 1) for name in book.namelist()}
    sheet = "xl/worksheets/sheet1.xml"
    if "xl/sharedStrings.xml" not in parts:  # this openpyxl writes each text into its cell
        text = b'<sst xmlns="x"><si><t>' + b"x" * 400_000 + b"</t></si></sst>"
        inline = b't="inlineStr"><is><t>xyzzy</t></is>'
        parts |= {
            "xl/sharedStrings.xml": text,
            sheet: book.read(sheet).replace(inline, b't="s"><v>0</v>'),
        }
    Path("t.xlsx").write_bytes(zipped(parts))
    return "t.xlsx"


def parquet_of_one_text():
    note = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["x" * 100_000])
    table = pa.table({"note": note, "outcome": np.arange(100_000) % 2})
    parquet.write_table(table, "t.parquet", store_schema=False, compression="zstd")
    return "t.parquet"


def packed(name, content):
    Path(name).write_bytes(content)
    return name


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: with_stray_cell("AZ1048576"), "a cell at AZ1048576"),
        (lambda: with_stray_cell("XFD900000"), "a cell at XFD900000"),
        (with_repeated_text, "bytes of text"),
        (parquet_of_one_text, "yet unpacks to"),
        (lambda: packed("t.gz", gzip.compress(b"0,1\n" * 10**7) * 100), "yet unpacks to"),
        (lambda: packed("t.xz", lzma.compress(b"0,1\n" * 10**7, preset=0) * 100), "yet unpacks to"),
        (lambda: packed("t.zip", zipped({"t.csv": b"0,1\n" * 10**7})), "yet unpacks to"),
        (
            lambda: packed("t.csv", b",".join(b"c%d" % n for n in range(9000)) + b"\n1" * 25_000),
            "yet unpacks to",
        ),
    ],
    ids=["stray cell", "far corner", "workbook", "Parquet", "gzip", "xz", "zip", "short rows"],
)
@pytest.mark.slow
def test_a_small_file_that_stands_for_gigabytes_is_refused_in_little_memory(make, cause):
    script = f"""
        import fedrig, psutil
        try:
            fedrig.data({make()!r})
        except fedrig.BadInput as error:
            print(error)
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0] if psutil.LINUX else 0)
    """
    said = subprocess.check_output([sys.executable, write("s.py", script)], text=True)
    assert cause in said and int(said.split()[-1]) < 700_000  # kB


def test_formatting_far_below_a_table_is_no_stray_cell():
    book = openpyxl.load_workbook(saved(patients(), "t.xlsx"))
    book.active["AZ1048576"].number_format = "0.0"
    book.save("t.xlsx")
    assert len(read("t.xlsx").rows) == 200
