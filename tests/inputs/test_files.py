import io
import json
import pickle
import random
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pandas as pd
import pytest
from PIL import Image

from passlens.runtime.errors import LimitError, PasslensError
from passlens.runtime.formats.reading import load
from passlens.runtime.graph.model import Value
from passlens.runtime.graph.value_types import SequenceType, TensorType, to_elem_type
from passlens.runtime.inputs.files import parse_tensor, read_feeds, read_tensor
from passlens.runtime.inputs.grid import from_grid, to_grid, to_text
from passlens.runtime.inputs.images import ImageOptions

TABLE = np.array([[1.5, -2, 3.25], [4, 1234.5, 0.125]], np.float32)
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)


def declare(elem="float32", *shape):
    return Value("x", TensorType(to_elem_type(elem), shape))


ROWS = declare("float32", "batch", 3)


def read(content, name, declared=ROWS, **options):
    content = content.encode() if isinstance(content, str) else content
    return read_tensor(content, declared, name=name, **options)


def saved(write, *args, **kwargs):
    write(file := io.BytesIO(), *args, **kwargs)
    return file.getvalue()


def picture(pixels, format="PNG", **options):
    return saved(Image.fromarray(pixels).save, format, **options)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


CLEAN = "1.5,-2,3.25\n4,1234.5,0.125\n"
FRAME = pd.DataFrame(TABLE)
NAMED = FRAME.set_axis(["a", "b", "c"], axis=1)
SAME_TABLE = {
    "clean.csv": CLEAN,
    "bom.CSV": CLEAN.encode("utf-8-sig"),
    "utf16.tsv": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "mac.csv": CLEAN.replace("\n", "\r"),
    "german.csv": "1,5;-2;3,25\n4;1.234,5;0,125",
    "french.csv": "1,5;−2;3,25\n4;1\u202f234,5;0,125",
    "quoted.csv": '"1.5","-2","3.25"\n"4","1,234.5","0.125"',
    "quoted_commas.csv": '"1,5",-2,"3,25"\n4,"1234,5","0,125"',
    "hint.csv": "sep=|\n" + CLEAN.replace(",", "|"),
    "header.csv": "x1,x2,x3\n" + CLEAN,
    "title.csv": "Run 7; inputs, as of 2024\n\nRows:,2\na,b,c\n" + CLEAN,
    "padded_title.csv": "Inputs,,\n,,\n" + CLEAN + ",,\n\n",
    "margins.csv": ",1.5,-2,3.25,\n\n,4,1234.5,0.125,\n",
    "spaces.txt": "  1.5   -2  3.25\n  4 1234.5 .125\n",
    "savetxt.txt": saved(np.savetxt, TABLE, header="a b c"),
    "pandas.csv": FRAME.to_csv(),
    "pandas_no_index.csv": FRAME.to_csv(index=False),
    "pandas_no_header.csv": FRAME.to_csv(header=False),
    "pandas_named.csv": NAMED.to_csv(),
    "pandas_twice.csv": pd.read_csv(io.StringIO(NAMED.to_csv())).to_csv(),
    "pandas_id.csv": NAMED.rename_axis("id").to_csv(sep=";", decimal=","),
    "labels.csv": NAMED.set_axis(["cat", "dog"]).rename_axis("animal").to_csv(),
    "classes.csv": NAMED.assign(species=["cat", "dog"]).to_csv(index=False),
    "lists.json": json.dumps(TABLE.tolist()).encode("utf-16"),
    "named.json": json.dumps({"x": TABLE.tolist(), "y": [1]}),
    "served.json": json.dumps(
        {"inputs": [{"name": "x", "shape": [2, 3], "data": TABLE.ravel().tolist()}]}
    ),
    "records.json": NAMED.to_json(orient="records"),
    "split.json": NAMED.to_json(orient="split"),
    "double.npy": saved(np.save, TABLE.astype(np.float64)),
    "big_endian.npy": saved(np.save, TABLE.astype(">f4")),
    "fortran.npy": saved(np.save, np.asfortranarray(TABLE)),
    "wrong_name.csv": saved(np.save, TABLE[None]),
    "one.npz": saved(np.savez, TABLE),
    "many.npz": saved(np.savez_compressed, y=[1], x=TABLE),
    "proto.pb": onnx.numpy_helper.from_array(TABLE).SerializeToString(),
}


@pytest.mark.parametrize("name", SAME_TABLE)
def test_every_way_to_save_a_table_gives_the_same_tensor(name):
    assert_same(read(SAME_TABLE[name], name), TABLE)


@pytest.mark.parametrize(
    ("text", "declared", "expected"),
    [
        ("1,5\n2\n3,25", declare("float32", "n"), [1.5, 2, 3.25]),
        ("1,5\n2,5", declare("float32", "n", 2), [[1, 5], [2, 5]]),
        ("101,7,102", declare("int64", "batch", "sequence"), [[101, 7, 102]]),
        ("0,1,2\n3,4,5", declare("int64", "batch", 3), [[0, 1, 2], [3, 4, 5]]),
        ("0,1,2\n7,4,5", declare("int64", 2, 3), [[0, 1, 2], [7, 4, 5]]),
        ("0,1,2\n7,4,5", declare("int64", 1, 3), [[7, 4, 5]]),
        ("0\n0.5\n1.5", declare("float32", 3), [0, 0.5, 1.5]),
        ("0\n0.5\n1.5", declare("float32", 2), [0.5, 1.5]),
        ("0,1\n0.5,1.5", declare("float32", 2, 2), [[0, 1], [0.5, 1.5]]),
        ("Title\n\n1\n\n2\n\n", declare("float32", "n"), [1, 2]),
        ('Title\n""\nvalue\n1\n2', declare("float32", "n"), [1, 2]),
        ('Title\n""\n1\n2', declare("float32", 2, 1), [[1], [2]]),
        ('a\n""\n\nb', declare("string", "n"), ["a", "", "b"]),
        ("0\n1\n1", declare("int64", "n"), [0, 1, 1]),
        ("9007199254740993,2.0,1e3", declare("int64", 3), [9007199254740993, 2, 1000]),
        ("18446744073709551615", declare("uint64"), 2**64 - 1),
        ("TRUE,false,1", declare("bool", 3), [True, False, True]),
        ("NaN,-inf", declare("float16", 2), [np.nan, -np.inf]),
        ("1,2,3,4", declare("int8", "n", 1, 2, 2), [[[[1, 2], [3, 4]]]]),
        ("1,2,3,4\n5,6,7,8", declare("int8", "n", 2, 2), [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]),
        ("Hello, world\n12", declare("string", "n"), ["Hello, world", "12"]),
        ("a;b\nc;d", declare("string", 1, 2), [["c", "d"]]),
    ],
)
def test_the_declared_type_settles_how_a_table_is_read(text, declared, expected):
    assert_same(read(text, "t.csv", declared), np.array(expected, declared.type.dtype))


@pytest.mark.parametrize(
    ("name", "content", "declared", "message"),
    [
        ("t.csv", "", ROWS, "empty"),
        ("t.csv", " \n,,\n", ROWS, "empty"),
        ("t.csv", "a,b,c\n", ROWS, "no numbers"),
        ("t.csv", "1,2,3\n\n4,,6", ROWS, "Line 3, column 2 is empty"),
        ("t.csv", "1,2,3\n4,5", ROWS, "Line 2 has 2 values"),
        ("t.csv", "1,x,3\n4,5,6", ROWS, 'Line 1, column 2 is "x"'),
        ("t.csv", "1.o\n2\n3", declare("float32", "n"), 'Line 1, column 1 is "1.o"'),
        ("t.csv", "value\nabout 1.5\n3", declare("float32", "n"), "line 2"),
        ("t.csv", 'value\n1\n""\n3', declare("float32", "n"), "Line 3, column 1 is empty"),
        ("t.csv", '""\n1\n3', declare("float32", "n"), "Line 1, column 1 is empty"),
        ("t.csv", 'value\n""\n3', declare("float32", "n"), "Line 2, column 1 is empty"),
        ("t.csv", '1\n""\n3', declare("float32", 3), "Line 2, column 1 is empty"),
        ("t.csv", "0\n0.5\n1.5", declare("float32", "n", 1), "Line 1 .* may be values"),
        ("t.csv", "#DIV/0!\n2\n3", declare("float32", "n"), "Line 1"),
        ("t.csv", "1,2,3\nTotal,5,6", ROWS, 'Line 2, column 1 is "Total"'),
        ("t.csv", "1,2,10²", ROWS, "not a number"),
        ("t.csv", "0,1,2\n7,4,5", ROWS, "Line 1 .* may be values"),
        ("t.csv", "1.234;2;3", ROWS, "Line 1, column 1 .* ambiguous"),
        ("t.csv", "1,234\n2,500", declare("float32", "n"), "thousands or decimals"),
        ("t.csv", "0,5\n1,5", declare("float32", "n"), "ambiguous"),
        ("t.csv", "1,5;2.5;3", ROWS, "Line 1, column 2 .* decimal mark"),
        ("t.csv", "1,2\n3,4\n5,6", ROWS, r"\[3,2\].*\[batch,3\].*transpose"),
        ("t.csv", "a,b\n1,1.5", declare("int64", 1, 2), "Line 2, column 2 is 1.5.*whole"),
        ("t.csv", "256", declare("uint8"), "0 to 255"),
        ("t.csv", "2", declare("bool"), "0 to 1"),
        ("t.csv", "8", declare("int4"), "-8 to 7"),
        ("t.csv", "1e39", declare("float32"), "outside the range"),
        ("t.csv", "100", declare("float4e2m1"), "outside the range"),
        ("t.json", "[[1,2,3],[4,5]]", ROWS, r"Element \[1\] is not a list of 3"),
        ("t.json", "[[1,null,3]]", ROWS, r"Element \[0, 1\] is null"),
        ("t.json", "[[1,2,3]\n[4]]", ROWS, "Line 2, column 1"),
        ("t.json", '{"x":[1],"x":[2]}', ROWS, "twice"),
        ("t.json", '{"a":[1],"b":[2]}', ROWS, 'no tensor "x"'),
        ("t.json", "[]", ROWS, "empty"),
        ("t.json", "[" * 100_000, ROWS, "too deeply"),
        ("t.npy", saved(np.save, np.ones(6)), declare("float32", 3, 2), "shape"),
        ("t.npy", saved(np.save, [np.nan]), declare("int32", 1), r"Element \[0\] is nan"),
        ("t.npy", saved(np.save, [2.0**63]), declare("int64", 1), "holds"),
        ("t.npy", saved(np.save, [1j]), declare("float32", 1), "imaginary"),
        ("t.npy", saved(np.save, ["1"]), declare("float32", 1), "text"),
        ("t.npy", saved(np.save, np.zeros(1, "i4,f4")), declare("float32", 1), "plain"),
        ("t.npy", saved(np.save, TABLE)[:-3], ROWS, "not a sound .npy"),
        ("t.npy", saved(np.save, np.array([{}])), ROWS, "pickled"),
        ("t.npz", saved(np.savez, x=np.array([{}])), ROWS, "pickled"),
        ("t.npy", pickle.dumps(TABLE), ROWS, "pickled"),
        ("t.pb", b"hello", ROWS, "TensorProto"),
        ("t.parquet", b"PAR1", ROWS, "not from parquet"),
        ("t.png", b"hello", declare("float32", 1, 3, 4, 6), "not a picture"),
        ("t.png", picture(PIXELS), ROWS, "not the shape of one picture"),
        ("t.csv", "1", Value("x", SequenceType(ROWS.type)), "only tensors"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_refusal_names_the_file_the_cause_and_the_place(name, content, declared, message):
    with pytest.raises(PasslensError, match=f'"{name}".*{message}'):
        read(content, name, declared)


def test_types_that_numpy_saves_as_raw_bytes():
    values = TABLE.astype(ml_dtypes.bfloat16)
    assert_same(read(saved(np.save, values), "t.npy", declare("bfloat16", 2, 3)), values)


def test_an_archive_that_unpacks_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setenv("PASSLENS_MAX_TENSOR_MB", "1")
    with pytest.raises(LimitError):
        read(saved(np.savez_compressed, np.zeros((100_000, 3))), "t.npz")


def test_a_proto_cannot_reach_for_another_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.tofile("other")
    proto = onnx.numpy_helper.from_array(TABLE)
    onnx.external_data_helper.set_external_data(proto, "other")
    proto.ClearField("raw_data")
    with pytest.raises(PasslensError, match="another file"):
        read(proto.SerializeToString(), "t.pb")


IMAGE = declare("float32", "batch", 3, 4, 6)
CHANNELS_FIRST = (PIXELS.transpose(2, 0, 1)[None] / 255).astype(np.float32)


def rotated():
    exif = Image.Exif()
    exif[0x0112] = 6
    return picture(np.rot90(PIXELS), exif=exif)


SAME_PICTURE = {
    "plain.png": picture(PIXELS),
    "opaque.png": picture(np.dstack([PIXELS, np.full((4, 6), 255, np.uint8)])),
    "rotated.png": rotated(),
    "plain.bmp": picture(PIXELS, "BMP"),
    "misnamed.jpg": picture(PIXELS, "TIFF"),
}


@pytest.mark.parametrize("name", SAME_PICTURE)
def test_every_way_to_save_a_picture_gives_the_same_tensor(name):
    assert_same(read(SAME_PICTURE[name], name, IMAGE), CHANNELS_FIRST)


def test_grey_pictures_of_any_depth():
    grey = PIXELS[..., 0]
    for pixels in (grey, np.dstack([grey] * 3), grey.astype(np.uint16) * 257):
        assert_same(read(picture(pixels), "p.png", IMAGE), CHANNELS_FIRST[:, [0, 0, 0]])
        assert_same(read(picture(pixels), "p.png", declare("uint8", "n", 4, 6)), grey[None])


def test_transparent_pixels_are_white():
    clear = np.dstack([PIXELS, np.zeros((4, 6), np.uint8)])
    assert (read(picture(clear), "p.png", IMAGE) == 1).all()


def test_layout_size_and_normalization():
    png = picture(PIXELS)
    assert_same(read(png, "p.png", declare("uint8", 1, "h", "w", 3)), PIXELS[None])
    free = declare("float32", "n", "c", "h", "w")
    assert read(png, "p.png", free, dims={"h": 8, "w": 2}).shape == (1, 3, 8, 2)
    assert read(png, "p.png", free, image=ImageOptions("NHWC")).shape == (1, 4, 6, 3)
    assert read(png, "p.png", declare("float32", 1, 9)).shape == (1, 9)
    cropped = read(png, "p.png", declare("uint8", 4, 4, 3), image=ImageOptions(crop=True))
    assert_same(cropped, PIXELS[:, 1:5])

    values = read(png, "p.png", IMAGE, image=ImageOptions(None, "imagenet", bgr=True, invert=True))
    expected = (1 - PIXELS[0, 0] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(values[0, :, 0, 0], expected[::-1], rtol=1e-5)


def test_feeds_by_name_by_position_and_from_test_data(tmp_path):
    model, columns = load("sample:three_input_sum"), np.arange(6, dtype="f").reshape(3, 2, 1)
    np.savez(tmp_path / "named.npz", C=columns[2], A=columns[0], B=columns[1].ravel())
    np.savez(tmp_path / "unnamed.npz", *columns)
    (tmp_path / "named.json").write_text(
        json.dumps(dict(zip("ABC", columns.tolist(), strict=True)))
    )
    for at, column in enumerate(columns):
        onnx.save_tensor(onnx.numpy_helper.from_array(column), tmp_path / f"input_{at}.pb")
    for name in ("named.npz", "unnamed.npz", "named.json", ""):
        feeds = read_feeds(tmp_path / name, model)
        assert_same(np.stack([feeds[key] for key in "ABC"]), columns)

    with pytest.raises(PasslensError, match='no input "D"'):
        read_feeds(b'{"D": [1]}', model)
    with pytest.raises(PasslensError, match="takes 3: A, B, C"):
        read_feeds(b"1", model)
    assert list(read_feeds(b"1", model, target=model.graph.inputs[1])) == ["B"]


@pytest.mark.parametrize(
    "text",
    [CLEAN, str(TABLE), str(TABLE.tolist()), "[[1.5, -2, 3.25,],\n[4, 1234.5, .125],]"],
)
def test_typed_text(text):
    assert_same(parse_tensor(text, ROWS), TABLE)


@pytest.mark.parametrize("text", ["a,b,c\n1,2,3", "[1,,2,3]", "[1,5 2]", "[1 2 3"])
def test_nothing_typed_is_skipped(text):
    with pytest.raises(PasslensError):
        parse_tensor(text, ROWS)


@pytest.mark.parametrize("elem", ["float32", "float16", "bfloat16", "int4", "uint64", "bool"])
@pytest.mark.parametrize("shape", [(), (4,), (2, 2), (2, 1, 2)])
def test_grid_and_text_give_back_what_they_show(elem, shape):
    declared = declare(elem, *shape)
    values = np.resize([0.1, 0, 3, 2.7], shape).astype(declared.type.dtype)
    assert_same(from_grid(to_grid(values).astype(object), shape, declared), values)
    assert_same(from_grid(to_grid(values).astype(str).astype(object), shape, declared), values)
    assert_same(parse_tensor(to_text(values), declared), values)


def mutated(rng, content):
    data = bytearray(content)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data) + 1)
        piece = rng.choice([b"", rng.randbytes(1), bytes([rng.choice(b',;"\n[]{}.-09e#\t ')])])
        data[at : at + rng.choice([0, 1, 1, 2, 20])] = piece * rng.choice([1, 1, 1, 3, 30])
    return bytes(data)


def fuzz(seed, rounds):
    rng = random.Random(seed)
    others = [declare("int8", "n"), declare("string", "n", "m"), Value("x", TensorType(1))]
    files = [(*file, ROWS) for file in SAME_TABLE.items()]
    files += [(*file, IMAGE) for file in SAME_PICTURE.items()]
    for _ in range(rounds):
        name, content, declared = rng.choice(files)
        content = mutated(rng, content.encode() if isinstance(content, str) else content)
        declared = rng.choice([declared, declared, *others])
        try:
            if rng.random() < 0.1:
                yield parse_tensor(content.decode(errors="replace"), declared), declared
            else:
                yield read(content, name, declared), declared
        except PasslensError:
            continue


def test_a_damaged_file_gives_a_tensor_or_a_message(monkeypatch):
    monkeypatch.setenv("PASSLENS_MAX_TENSOR_MB", "16")
    results = list(fuzz(0, 3000))
    assert 100 < len(results) < 2900
    assert all(values.dtype == declared.type.dtype for values, declared in results)


def test_a_workbook_is_recognized():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("xl/workbook.xml", "")
    with pytest.raises(PasslensError, match="Save the sheet as CSV"):
        read(file.getvalue(), "t.xlsx")


SAMPLES = "name,length,width,weight\nalpha,5,3,1400\nbeta,4,3,1250\ngamma,6,2,4300\n"


@pytest.mark.parametrize(
    "text",
    [
        SAMPLES + "Total,15,8,6950",
        SAMPLES + "GRAND TOTAL:,15,8,6950\nMean,5,2.67,2316.67",
        SAMPLES + ",15,8,6950",
        SAMPLES + "Total,,,6950",
        SAMPLES.replace("alpha", "Sum,15,8,6950\nalpha"),
        SAMPLES.replace("gamma", "Subtotal,9,6,2650\ngamma"),
        (SAMPLES + "Summe,15,8,6950").replace(",", ";"),
        "length,width,weight\n5,3,1400\n4,3,1250\n6,2,4300\nTotal,8,6950",
    ],
)
def test_a_row_that_sums_up_the_others_is_no_sample(text):
    assert read(text, "t.csv").tolist() == [[5, 3, 1400], [4, 3, 1250], [6, 2, 4300]]


def test_a_sample_may_be_called_max():
    assert len(read(SAMPLES + "Max,6,3,900", "t.csv")) == 4


@pytest.mark.parametrize(
    ("name", "text", "note"),
    [
        (
            "t.csv",
            SAMPLES + "Total,15,8,6950",
            'Used 3 rows, lines 2 to 4, and columns 2 to 4 ("length", "width", "weight"). '
            'Left out line 1 ("name"), line 5 ("Total"), column 1 ("alpha").',
        ),
        ("t.csv", "1,2,3", "Used 1 row, line 1, and columns 1 to 3."),
        (
            "t.json",
            '[{"c": 3, "a": 1, "b": 2}]',
            'Used 1 record as rows, with the columns in the order "c", "a", "b".',
        ),
    ],
)
def test_the_rows_and_columns_used_are_told(name, text, note):
    read(text, name, on_note=(notes := []).append)
    assert notes == [note]


def test_records_whose_keys_come_in_different_orders_are_refused():
    with pytest.raises(PasslensError, match=r'"c", "a", "b", but record 1 .* "a", "b", "c"'):
        read('[{"c": 30, "a": 10, "b": 20}, {"a": 1, "b": 2, "c": 3}]', "t.json")
