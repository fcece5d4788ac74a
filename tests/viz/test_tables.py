import csv
import io

import passlens
from passlens.viz.tables import op_count_table, pipeline_table, to_csv


def test_the_tables_count_each_op_before_and_after():
    trace = passlens.optimize("sample:digits_cnn", passes=["cse", "fuse_batch_norm"])
    rows = op_count_table(trace.original, trace.model).rows
    assert rows[0] == ["BatchNormalization", 2, 0, -2]
    assert rows[-1] == ["Total", *(sum(row[at] for row in rows[:-1]) for at in (1, 2, 3))]
    header, rows = pipeline_table(trace)
    assert header == ["Operator", "original", "fuse_batch_norm"]
    assert ["BatchNormalization", 2, 0] in rows


def test_csv_has_no_formulas_and_keeps_negative_numbers():
    text = to_csv(["=a", "b"], [[" +SUM(A1)", -2], ['x,"y"\n', "@z"]])
    assert list(csv.reader(io.StringIO(text))) == [
        ["'=a", "b"],
        ["' +SUM(A1)", "-2"],
        ['x,"y"\n', "'@z"],
    ]
