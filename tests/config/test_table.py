import pytest

from autoscaler.config.table import read_table
from autoscaler.model.errors import BadInput


def read(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "t.csv"
    path.write_bytes(text.encode(encoding))
    table = read_table(path, {"name": (), "unit_price": ("cost",)})
    name, price = table.columns["name"], table.columns["unit_price"]
    return [(row.line, row.cells[name], table.read(row, price, str)) for row in table.rows]


@pytest.mark.parametrize(
    "text",
    [
        "name,unit_price\na,0.5\nb,1234.5\n",
        "name;unit_price\r\na;0,5\r\nb;1.234,5\r\n",
        'Unit Price,NAME\n"0,5",a\n"1\u00a0234,5",b',
        "sep=;\nPrices, \"May\n;;\n;Name;Cost\n\n;a;0.5;;\n;;\n# checked\n;b;1'234.5\n",
        'name\tunit-price\n a \t "0.5" \nname\tunit-price\nb\t1,234.5\n',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    assert [row[1:] for row in read(tmp_path, text, encoding)] == [("a", "0.5"), ("b", "1234.5")]


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("name,cost\na,1.250", "1.250"),
        ("name;cost\na;1,250", "1.250"),
        ("name;cost\na;1.250\nb;0,5", "1250"),
        ("name;cost\na;1.250\nb;0.5", "1.250"),
        ('name,cost,size\na,"1,250",0.5', "1250"),
        ("name;cost\na;$1,5/h", "$1.5/h"),
        ("name;cost\na;1,5E+03", "1.5E+03"),
        ("name;cost\na;1,5 GiB", "1.5 GiB"),
        ("name;cost\na;01.02.2024", "01.02.2024"),
    ],
)
def test_the_other_numbers_tell_a_decimal_mark_from_a_thousands_mark(tmp_path, text, number):
    assert read(tmp_path, text)[0][2] == number


def test_rows_keep_their_lines_past_titles_and_cells_of_several_lines(tmp_path):
    assert [row[0] for row in read(tmp_path, 'Title\n\nname,cost\n"a\nb",1\n\nc,2')] == [4, 7]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "t.csv: is empty"),
        ("Title\nname,size\na,1", "t.csv:2: the header has no column unit_price"),
        ("name,cost,unit_price\n", "t.csv:1: there are two columns for unit_price"),
        ("name,cost\na,0,5", "t.csv:2: has 3 cells, and the header has 2; a number with a comma"),
        ('name,cost\na,1\n"b,2\nc,3', "t.csv:3: a quote is not closed"),
        ('name,cost\na,"1,250"', "t.csv:2: cost: '1,250' could be 1250 or 1.250"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_line_and_cause(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, text)
