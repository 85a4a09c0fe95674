"""Text as people save it reads as a clean file does, or gets an error that names the cause."""

import re

import pytest

from jsparse.data import read_points

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

XYZ = [[665187.522, 5648349.895, -1.5], [2.25, 3.0, 4.0], [-0.5, 0.125, 7.0]]
ROWS = "665187.522 5648349.895 -1.5\n2.25 3 4\n-0.5 0.125 7\n"
CSV = ROWS.replace(" ", ",")
CLEAN = {
    "xyz": ROWS,
    "pts": "3\n" + ROWS,
    "txt": "x y z\n" + ROWS,
    "asc": "//X Y Z\n3\n" + ROWS,
    "ptx": "3\n1\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n" + ROWS.replace("\n", " 0.5\n"),
    "stl": "solid a\nfacet normal 0 0 1\nouter loop\n"
    + re.sub(r"(?m)^(?=.)", "vertex ", ROWS)
    + "endloop\nendfacet\nendsolid a\n",
    "off": f"OFF\n3 1 0\n{ROWS}3 0 1 2\n",
    "obj": re.sub(r"(?m)^(?=.)", "v ", ROWS) + "f 1 2 3\n",
    "pcd": "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nWIDTH 3\nHEIGHT 1\nDATA ascii\n" + ROWS,
    "ply": "ply\nformat ascii 1.0\nelement vertex 3\nproperty float x\nproperty float y\nproperty float z\nend_header\n"
    + ROWS,
}
SAVED = {
    "as is": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "upper case": lambda text: text.upper().encode(),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").replace("-", "\u2212").encode(),
    "blank rows": lambda text: ("\n" + text.replace("\n", " \n\n  ")).encode(),
    "title": lambda text: ("Relevé du 3 mai\n" + text).encode("cp1252"),
    "decimal commas": lambda text: re.sub(r"\.(?!0\n)", ",", text).encode(),
    "no last line end": lambda text: text.rstrip().encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(text, name="cloud.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_points(tmp_path / name, **options)

    return read


@pytest.mark.parametrize("suffix", CLEAN)
def test_every_text_format_however_it_is_saved(read, suffix):
    for way, save in SAVED.items():
        assert read(save(CLEAN[suffix]), f"CLOUD.{suffix.upper()}").xyz.tolist() == XYZ, way


@pytest.mark.parametrize(
    "text",
    [
        "X;Y;Z\n" + ROWS.replace(" ", ";").replace(".", ","),
        "sep=;\n" + ROWS.replace(" ", " ; "),
        "Survey of x, y and z,,\n,,\n3,,\nX [m],Y (m),Z_m\nm,m,m\n" + CSV + ",,\n",
        "x,y,z\n3\n" + CSV,
        "//X,Y,Z\n" + CSV.replace("\n", ",\n"),
        "# Scan 1 2 3\n" + CSV.replace("\n", "\n# note\n"),
        "Scan 2024 05 03 north\n" + ROWS,
        "# Exported by hand\n" + ROWS,
        "x,y,z\n" + CSV.replace("\n", "\nx,y,z\n", 1),
        "1\n" + ROWS.replace("\n", "\n2\n", 1),
        "665 187,522\t5 648 349,895\t-1,5\n2,25\t3\t4\n-0,5\t0,125\t7\n",
        "665187.522\t5648349.895\t\t-1.5\n2.25\t\t3\t4\n-0.5\t\t0.125\t7\n",
        f"```csv\nx,y,z\n{CSV}```\n",
        '"x","y","z"\n"665187,522","5648349,895","-1,5"\n"2,25",3,4\n"-0,5","0,125",7\n',
        'x,y,z\n"665,187.522","5,648,349.895",-1.5\n2.25,3,4\n-0.5,0.125,7\n',
        "x;y;z\n665.187,522;5.648.349,895;-1,5\n2,25;3;4\n-0,5;0,125;7\n",
        "Point name\tElevation\tNorthing\tEasting\tNote\nP 1\t-1.5\t5648349.895\t665187.522\t\n"
        "P 2\t4\t3\t2.25\tgate post\nP 3\t7\t0.125\t-0.5\t\n",
        'x,y,z,note\n665187.522,5648349.895,-1.5,"gate\r\n\r\n1,2,3,""post"""\n'
        '2.25,3,4,12" pipe\n-0.5,0.125,7,6" pipe\n',
        '"x\n[m]";"y\n[m]";"z\n[m]"\n' + ROWS.replace(" ", ";"),
        ",x,y,z\n" + "".join(f"{n},{row}\n" for n, row in enumerate(CSV.split())),
    ],
)
def test_tables(read, text):
    assert read(text).xyz.tolist() == XYZ


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("%time,field.x,field.y,field.z", "1600000000000000000,{x},{y},{z}"),
        (
            "%time,field.pose.orientation.x,field.pose.position.x,field.pose.position.y,field.pose.position.z",
            "9,0,{x},{y},{z}",
        ),
        ("Point ID Northing Easting Elevation", "7 {y} {x} {z}"),
        ("Point No. Northing (m) Easting (m) Elevation (m) Feature Code", "7 {y} {x} {z} TREE"),
        ("GPS Time X Coord Y Coord Z Coord Return Number", "7 {x} {y} {z} 1"),
        ("Target height above mark   Y   X   Z", "7 {y} {x} {z}"),
        ("# Columns: id y x z", "7 {y} {x} {z}"),
        ("Northing Easting Elevation in metres", "{y} {x} {z}"),
    ],
)
def test_headers_of_other_tools(read, header, row):
    assert read("\n".join([header, *(row.format(x=x, y=y, z=z) for x, y, z in XYZ)])).xyz.tolist() == XYZ


@pytest.mark.parametrize(
    ("header", "delimiter"),
    [
        ("%time,field.a,field.b,field.c", ","),
        ("%time,field.velocity.x,field.velocity.y,field.velocity.z", ","),
        ("# a,b,c,d", ","),
        ("# time a b c", " "),
        ("//Punkt Rechtswert Hochwert Höhe", " "),
        ("Punkt Rechtswert Hochwert Höhe\n-------", " "),
        ("Punkt Nr. Rechtswert Hochwert Höhe", " "),
        ("Name of mark Northing Easting Elevation", " "),
        ("Export of site X Y Z", " "),
        ("id,lat,lon,h", " "),
        ("Survey of x, y, z and intensity\nid;lat;lon;h", ";"),
    ],
)
def test_a_header_that_is_not_understood_is_an_error(read, header, delimiter):
    text = header + "\n" + re.sub(r"(?m)^(?=.)", "7 ", ROWS).replace(" ", delimiter)
    with pytest.raises(ValueError, match=r"line \d: expected columns x, y and z.*columns="):
        read(text)
    assert read(text, columns="_ x y z").xyz.tolist() == XYZ


@pytest.mark.parametrize(
    ("title", "rest"), [("Hochwert Rechtswert Höhe", ""), ("# Marque du levé Est Nord Cote", " 9")]
)
def test_a_title_that_could_be_a_header_is_reported(read, title, rest):
    with pytest.warns(UserWarning, match="line 1, .* is skipped as a title.*columns="):
        assert read(title + "\n" + ROWS.replace("\n", rest + "\n")).xyz.tolist() == XYZ


@pytest.mark.parametrize("header", ["a,b,c", "a,,c,d"])
def test_a_header_with_a_name_missing_is_reported(read, header):
    with pytest.warns(UserWarning, match="is skipped as a title"):
        assert read(header + "\n" + CSV.replace("\n", ",9\n")).xyz.tolist() == XYZ


def test_other_names_of_columns(read):
    cloud = read("//X Y Z Rf Gf Bf sem_class Withheld\n1\n1 2 3 1.0000001 0.2 0 4 1\n", "cloud.asc")
    assert (cloud.colors.tolist(), cloud.labels.tolist(), cloud.withheld.tolist()) == ([[255, 51, 0]], [4], [True])
    for names, field in (
        ("gt_label", "labels"),
        ("red,green", "colors"),
        ("amplitude", "intensity"),
        ("nrm_x", "normals"),
    ):
        with pytest.warns(UserWarning, match=f"skipped {names.replace(',', ', ')}, which may be the {field}.*columns="):
            assert read(f"x,y,z,{names}\n1,2,3,4" + ",5" * names.count(",")).attributes() == {}


def test_extensions_that_name_the_columns(read):
    assert read("1 2 3 0.6 0.8 0", "cloud.xyzrgb").colors.tolist() == [[153, 204, 0]]
    assert read("1 2 3 0 0 0.5", "cloud.xyzn").normals.tolist() == [[0, 0, 0.5]]


@pytest.mark.parametrize("missing", ["", "nan", "-inf", "N/A", "#DIV/0!", "-1.#IND00"])
@pytest.mark.parametrize("header", ["", "x,y,z\n"])
def test_dropped_points_are_reported(read, header, missing):
    with pytest.warns(UserWarning, match="cloud.csv: dropped 1 of 4 points"):
        cloud = read(f"{header}{missing},1,2\n{CSV}")
    assert (cloud.xyz.tolist(), cloud.dropped.tolist()) == (XYZ, [0])


@pytest.mark.parametrize(
    ("rest", "wanted"),
    [
        ("0.5", {"intensity": [0.5]}),
        ("255 0 9", {"colors": [[255, 0, 9]]}),
        ("1.0000001 0.2 0.8", {"colors": [[255, 51, 204]]}),
        ("0 -1 0", {"normals": [[0, -1, 0]]}),
        ("-900 255 0 9", {"colors": [[255, 0, 9]], "intensity": [-900]}),
        ("0 0 1 255 0 9", {"colors": [[255, 0, 9]], "normals": [[0, 0, 1]]}),
    ],
)
def test_unnamed_columns(read, rest, wanted):
    assert {name: array.tolist() for name, array in read(f"1 2 3 {rest}").attributes().items()} == wanted


def test_blank_cells(read):
    cloud = read("x,y,z,intensity,r,g,b,label\n1,2,3,,9,9,,4\n4,5,6,,9,9,,\n")
    assert {name: array.tolist() for name, array in cloud.attributes().items()} == {"labels": [4, -1]}
    with pytest.warns(UserWarning, match="dropped 1 of 4 points"):
        assert read("\t1\t2\n" + ROWS.replace(" ", "\t")).xyz.tolist() == XYZ


def test_spaces_between_colours_in_a_file_with_tabs(read):
    assert read("1.5\t2\t3\t255 128 100\n").colors.tolist() == [[255, 128, 100]]


def test_columns_whose_meaning_is_open(read):
    with pytest.warns(UserWarning, match="first 3 of 7 unnamed columns"):
        assert read("1 2 3 255 0 9 4").attributes() == {}
    assert read("1 2 3 255 0 9 4", columns="x y z r g b label").labels.tolist() == [4]
    assert read("name,a,b,c\nP1,1,2,3", columns=["_", "y", "x", "z"]).xyz.tolist() == [[2, 1, 3]]
    with pytest.warns(UserWarning, match="counts the rows"):
        read("".join(f"{n} 5.5 6.5 7.5\n" for n in range(5)))
    with pytest.warns(UserWarning, match="counts the rows"):
        read("".join(f"{n} 5.5 6.5 7.5\n" for n in (100, 101, 205, 206)))
    with pytest.warns(UserWarning, match="looks like a time"):
        read("1600000000.25 5.5 6.5 7.5\n")
    with pytest.warns(UserWarning, match="numbers the columns"):
        assert read("0,1,2\n" + CSV).xyz.tolist() == XYZ
    for columns in ("x y", "x y z lable", "x y z z", "x y z r g"):
        with pytest.raises(ValueError, match="columns= needs"):
            read("1 2 3 4", columns=columns)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y,z\n1,5,2,5,3,5\n", "line 2: expected 3 values, got 6.*decimal marks"),
        ("1.5;2;3\n1,5;2;3\n", "'1.5' on line 1 has a decimal point and '1,5' on line 2"),
        ('"1,234",2,3\n', "'1,234' on line 1 may be a decimal mark or a thousands separator"),
        (ROWS + "1 2", "line 4: expected 3 values, got 2.*truncated"),
        ("1 2\n" + ROWS, "line 1: expected 3 values, got 2"),
        ("1 2 oops\n" + ROWS, "line 1: expected a number, got 'oops'"),
        ("about 1\t2\t3\n" + ROWS.replace(" ", "\t"), "line 1: expected 3 values, got 4"),
        ("1 2 3 oops\n" + ROWS, "line 1: expected 3 values, got 4"),
        ("x y z\n1 2 3_0\n" + ROWS, "line 2: expected a number"),
        ("4000000000\n" + ROWS, "claims 4000000000 points.*truncated"),
        ("lat,lon,h\n" + CSV, "line 1: expected columns x, y and z.*columns="),
        ("x y intensity\n" + ROWS, "line 1: expected columns x, y and z"),
        ("x,y,z,label\n1,2,3,0.5\n", "labels must be whole numbers"),
        ('x,y,z,note\n1,2,3,"a\nb"\n1,2,oops,c\n', "line 4: expected a number.*columns="),
        ("ncols 3\nnrows 3\ncellsize 1\n" + ROWS, "Esri grid"),
        ("x,y,z\n", "expected rows of 3 or more numbers"),
        (b"\x89PNG\0\0\0", "got binary data"),
    ],
)
def test_errors_name_the_cause(read, text, cause):
    with pytest.raises(ValueError, match=f"cloud.csv: .*{cause}"):
        read(text)
