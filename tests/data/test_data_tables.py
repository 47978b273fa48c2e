import json
from pathlib import Path

import pytest
from data_support import load, names, picture, pictures, sizes, write, zipped
from openpyxl import Workbook

from domainclip.errors import DomainClipError

CLEAN = "path,label,group\n" + "".join(
    f"img/{n}.jpg,{'forêt' if n % 2 else 'storage_tank'},p{n // 4}\n" for n in range(20)
)


@pytest.fixture
def load_table(tmp_path):
    write(tmp_path, pictures(["img"], 20))

    def load_table(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return load(tmp_path / "labels.csv")

    return load_table


def test_table_groups_stay_whole_across_classes(load_table):
    split = load_table(CLEAN)
    train, test = ({int(name[4:-4]) // 4 for name in names(split, part)} for part in ("train", "test"))
    assert split.classes == ("forêt", "storage tank")
    assert sum(sizes(split)) == 20
    assert not train & test


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("ê", "e\u0302"),
        CLEAN.replace("path,label,group", "File Name,CLASS,Patient ID"),
        "sep=;\nMy images\n" + CLEAN.replace(",", ";"),
        CLEAN + CLEAN,
        CLEAN.replace(",p", ",").replace("\nimg/1.jpg", ".0\nimg/1.jpg").replace(",1\n", ",\uff11\n", 1),
    ],
    ids=range(13),
)
def test_tables_as_spreadsheets_save_them(load_table, text):
    assert load_table(text) == load_table(CLEAN)


def test_a_gap_in_the_group_column_is_pointed_out(load_table, caplog):
    load_table(CLEAN.replace(",p0", ",n/a", 1))
    assert "no group on line 2" in caplog.text


def test_table_split_column(load_table):
    parts = ["Train"] * 4 + ["validation"] * 2 + ["TEST"] * 2
    split = load_table("path,label,split\n" + "\n".join(f"img/{n}.jpg,c{n % 2},{p}" for n, p in enumerate(parts)))
    assert (sizes(split), names(split, "test")) == ((4, 2, 2), {"img/6.jpg", "img/7.jpg"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.partition("\n")[2], "needs a header row"),
        ("path,label\n", "lists no images"),
        (CLEAN.replace("label,group", "class,category"), "class, category could be the label.*--label-column"),
        (CLEAN + "img/x.jpg,,p1\n,a,p1", "line 22: the label is missing.\n.*line 23: the path is missing"),
        (CLEAN + "img/x.jpg,harbor, port,p1", "line 22: there are more cells"),
        (CLEAN + "img/0.jpg,forêt,p0", r"line 22: an image has a second label .*img/0\.jpg is on line 2 too"),
        (CLEAN + "img/x.jpg,forêt,p0", r"^1 image file.* cannot be found: .*x\.jpg.$"),
        (CLEAN.replace(",p3", ',"p3', 1), "line 14: a quote is left open"),
        ("path,label,split\nimg/0.jpg,a,extra", "line 2: the split is 'extra'"),
        ("path,label\nimg/0.jpg,NaN\nimg/1.jpg,#REF!", "line 2: the label is missing. The same on line 3"),
    ],
    ids=range(10),
)
def test_a_faulty_table_gets_its_cause(load_table, text, message):
    with pytest.raises(DomainClipError, match=message):
        load_table(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_table_in_another_encoding_is_not_guessed_at(load_table, encoding):
    with pytest.raises(DomainClipError, match="CSV UTF-8"):
        load_table(CLEAN, encoding)


CLASSES = ("field", "water")


def rows(header, row, count=12):
    lines = [row.format(n=n, c=CLASSES[n % 2], k=n % 2, other=1 - n % 2, p=n // 4) for n in range(count)]
    return "\n".join([header, *lines] if header else lines).encode()


def images(pattern, count=12):
    return {pattern.format(n=n, c=CLASSES[n % 2], p=n // 4, half=n // 6): picture(str(n)) for n in range(count)}


def prompts_by_number(split):
    """The class name of each image of `images`, which is known by its content."""
    numbers = {picture(str(n)): n for n in range(12)}
    samples = (*split.train, *split.val, *split.test)
    return {numbers[Path(path).read_bytes()]: split.classes[label] for path, label in samples}


RIGHT = {n: CLASSES[n % 2] for n in range(12)}


@pytest.mark.parametrize(
    ("header", "row", "pattern"),
    [
        ("filename,label", "{n}.jpg,{c}", "images/{n}.jpg"),
        ("filename,label", "{n}.JPG,{c}", "a/b/{c}/{n}.jpg"),
        ("image_id,label", "s{n},{c}", "images/s{n}.jpg"),
        ("path,label", "s.{n},{c}", "s.{n}.png"),
        ("filepaths,labels", "{n}.jpg,{c}", "{n}.jpg"),
        ("Aufnahme;Klasse", "{n}.jpg;{c}", "{n}.jpg"),
        ("id,breed", "{n},{c}", "train/{n}.jpg"),
        ("lesion_id,image_id,dx,dx_type,age,dataset", "L{n},I{n},{c},histo,7,vienna", "part_{half}/I{n}.jpg"),
        ("image,field,water,UNK", "{n},{other}.0,{k}.0,0.0", "{n}.jpg"),
        ("image,field,water", "{n},{other}.000e+00,{k}.000e+00", "{n}.jpg"),
        ("filename, field, water", "{n}.jpg, {other}, {k}", "{n}.jpg"),
        (",Filename,Label,ClassName", "{n},{c}/{n}.jpg,{k},{c}", "{c}/{n}.jpg"),
        ("file,target,diagnosis", "{n}.jpg,{k},{c}", "{n}.jpg"),
        ("path,mask,label", "{n}.jpg,{n}_m.png,{c}", "{n}.jpg"),
        ("path,label", "C:\\data\\img\\{n}.jpg,{c}", "img/{n}.jpg"),
        ("path,label", "{n}.jpg,['{c}']", "{n}.jpg"),
        ("path label", "{n}.jpg {c}", "{n}.jpg"),
        ("", "my images/{n}.jpg {c}", "my images/{n}.jpg"),
        ("", "s{n} {c}", "s{n}.jpg"),
        ("", "{n}.jpg,{c}", "{n}.jpg"),
        ("", "{c}\t{n}.jpg", "{n}.jpg"),
    ],
)
def test_tables_as_data_sets_ship_them(tmp_path, header, row, pattern):
    write(tmp_path, images(pattern) | {"labels.csv": rows(header, row)})
    assert prompts_by_number(load(tmp_path / "labels.csv")) == RIGHT
    assert prompts_by_number(load(tmp_path)) == RIGHT


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.jsonl", rows("", '{{"file_name": "{n}.jpg", "label": "{c}"}}')),
        ("labels.json", rows("", '{{"file_name": "{n}.jpg", "labels": ["{c}"]}}')),
        ("labels.jsonl", json.dumps([{"image": f"{n}.jpg", "class": c} for n, c in RIGHT.items()], indent=1).encode()),
        ("labels.json", json.dumps({f"{n}.jpg": c for n, c in RIGHT.items()}).encode()),
        ("train.txt", rows("", "{n}.jpg {c}")),
    ],
    ids=range(5),
)
def test_json_and_lists(tmp_path, name, content):
    write(tmp_path, images("{n}.jpg") | {name: content})
    assert prompts_by_number(load(tmp_path / name)) == prompts_by_number(load(tmp_path)) == RIGHT


def test_an_open_document_spreadsheet(tmp_path):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    rows = "".join(
        f"<table:table-row>{cell(a)}{cell(b)}</table:table-row>" for a, b in [("id", "label"), *RIGHT.items()]
    )
    content = f'<office:spreadsheet><table:table table:name="Labels">{rows}</table:table></office:spreadsheet>'
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    sheet = zipped({"mimetype": kind, "META-INF/manifest.xml": "<manifest:manifest/>", "content.xml": content})
    write(tmp_path, {**images("img/{n}.jpg"), "labels.ods": sheet})
    assert prompts_by_number(load(tmp_path / "labels.ods")) == RIGHT


def test_a_workbook_with_notes_a_title_and_merged_patients(tmp_path):
    book = Workbook()
    book.active.append(["Made in", 2024])
    sheet = book.create_sheet("Labels")
    for row in [["Study"], [], ["Image ID", "Diagnosis", "Patient"], *([n, c, n // 4] for n, c in RIGHT.items())]:
        sheet.append(row)
    sheet.merge_cells("C4:C7")
    book.save(file := write(tmp_path, images("img/{n}.jpg")) / "labels.xlsx")
    split = load(file)
    assert prompts_by_number(split) == RIGHT
    assert split.groups[str(tmp_path / "img/3.jpg")] == ("0",)

    book.copy_worksheet(sheet)
    book.save(file)
    with pytest.raises(DomainClipError, match="sheets Labels, Labels Copy"):
        load(file)


def test_numbers_stay_the_labels_when_names_are_beside_them(tmp_path):
    write(tmp_path, images("{n}.jpg") | {"a.csv": rows("path,label,class_name", "{n}.jpg,{k},{c}")})
    split = load(tmp_path / "a.csv", CLASS_NAMES=("1=lake",))
    assert (split.labels, split.classes) == (("0", "1"), ("field", "lake"))
    assert load(tmp_path / "a.csv", LABEL_COLUMN="Class Name").labels == CLASSES


def test_the_settings_name_the_columns_and_the_images(tmp_path):
    write(tmp_path, images("img/{n}.jpg") | {"notes/a.csv": rows("key,label,kind,who", "{n},x,{c},w{p}")})
    file, chosen = tmp_path / "notes/a.csv", {"PATH_COLUMN": "key", "LABEL_COLUMN": "kind", "GROUP_COLUMN": "who"}
    with pytest.raises(
        DomainClipError, match=r"no path column was recognised among key, label, kind, who.*--path-column"
    ):
        load(file)
    with pytest.raises(DomainClipError, match=r"^12 of the 12 images .* 0, 1, 2 and 9 more\. .*--images[^\n]*$"):
        load(file, **chosen)
    with pytest.raises(DomainClipError, match=r"--label-column .* is 'sort', but .* key, label, kind, who"):
        load(file, **chosen | {"LABEL_COLUMN": "sort"})
    split = load(file, IMAGES=tmp_path / "img", **chosen)
    assert prompts_by_number(split) == RIGHT
    assert set(split.groups.values()) == {("w0",), ("w1",), ("w2",)}


@pytest.mark.parametrize("name", ["Custom", "BTMRI"])
def test_table_settings_without_a_table_are_refused(tmp_path, name):
    with pytest.raises(DomainClipError, match="describe a table"):
        load(write(tmp_path, pictures("ab", 4)), NAME=name, GROUP_COLUMN="patient")


def test_a_name_that_several_files_have_is_not_guessed_at(tmp_path):
    write(tmp_path, images("a/{n}.jpg") | pictures(["b"], 12) | {"x.csv": rows("id,label", "{n},{c}")})
    with pytest.raises(DomainClipError, match=r"lists 0, which could be .*a/0\.jpg, .*b/0\.jpg"):
        load(tmp_path / "x.csv")


def test_a_deleted_image_is_not_replaced_by_another_of_its_name(tmp_path):
    write(tmp_path, images("{n}.jpg") | pictures(["old"], 12) | {"x.csv": rows("path,label", "{n}.jpg,{c}")})
    (tmp_path / "3.jpg").unlink()
    with pytest.raises(DomainClipError, match=r"cannot be found: .*3\.jpg"):
        load(tmp_path / "x.csv")


@pytest.mark.parametrize(
    ("header", "row", "extra"),
    [
        ("path,label", "{n}.jpg,{c}", "x.jpg,field|water"),
        ("path,label", "{n}.jpg,{c}", "x.jpg,water; field"),
        ("path,label", "{n}.jpg,{c}", 'x.jpg,"field, water"'),
        ("path,label", "{n}.jpg,{c}", "x.jpg,\"['field', 'cloud']\""),
        ("image_name,tags", "{n}.jpg,{c}", "x.jpg,field water"),
        ("Id,Target", "{n}.jpg,{k}", "x.jpg,16 0"),
        ("path,field,water", "{n}.jpg,{other},{k}", "x.jpg,1,1"),
    ],
)
def test_several_labels_are_refused_by_name(tmp_path, header, row, extra):
    write(tmp_path, images("{n}.jpg") | {"x.jpg": picture("x"), "a.csv": rows(header, row) + f"\n{extra}".encode()})
    with pytest.raises(DomainClipError, match=r"line 14: there are several labels.*multi-label"):
        load(tmp_path / "a.csv")


@pytest.mark.parametrize("label", ["NA", "None", "Melanoma, NOS", "forêt storage_tank"])
def test_labels_that_only_look_odd(load_table, label):
    extra = "".join(f'img/{n}.jpg,"{label}"\n' for n in range(16, 20))
    assert label in load_table(CLEAN[: CLEAN.index("img/16")].replace(",p", ",") + extra.replace('"\n', '",\n')).labels


@pytest.mark.parametrize("text", [CLEAN.replace("forêt", "NA", 1), "path,label\n1.jpg,0\n2.jpg,NA\n3.jpg,NA"])
def test_na_in_one_row_or_among_numbers_is_a_gap(load_table, text):
    with pytest.raises(DomainClipError, match="line 3: the label is missing"):
        load_table(text)


@pytest.mark.parametrize("spelling", ["forêt\u200b", "\ufeffforêt", "fo\u00adrêt", "forêt\u00a0", "\u200eforêt"])
def test_invisible_characters_make_no_second_class(load_table, spelling):
    assert load_table(CLEAN.replace("forêt", spelling, 3)) == load_table(CLEAN)


def test_a_fault_in_every_row_is_named_once(load_table):
    with pytest.raises(DomainClipError, match=r"^[^\n]*line 2: the label is missing. The same on line 3, .*16 more.$"):
        load_table(CLEAN.replace("forêt", "").replace("storage_tank", ""))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("set.npz", r"NumPy files .*domainclip\.fit"),
        ("brain.nii.gz", "NIfTI"),
        ("slide.svs", "whole slides"),
        ("scene.tif", "is one image"),
        ("all.zip", "is an archive"),
        ("train.parquet", r"\.parquet files are not read"),
        ("labels.xlsx", "is no spreadsheet"),
    ],
)
def test_a_file_that_is_no_table_is_refused_by_name(tmp_path, name, message):
    with pytest.raises(DomainClipError, match=message):
        load(write(tmp_path, {name: b"\xff\xfe\x93"}) / name)


@pytest.mark.parametrize("row", ["{n},{c}", "{n}.nii.gz,{c}"])
def test_a_table_of_volumes_is_refused_by_name(tmp_path, row):
    write(tmp_path, images("{n}.nii.gz") | {"a.csv": rows("id,label", row)})
    with pytest.raises(DomainClipError, match=r"^[^\n]*NIfTI[^\n]*$"):
        load(tmp_path / "a.csv")


class TestTablesInAFolder:
    def test_a_competition(self, tmp_path, caplog):
        files = {"train.csv": rows("id,label", "{n},{c}"), "test.csv": rows("id", "{n}"), "labels.txt": b"a b\nc d"}
        files["train_tfrecords/0.tfrec"] = b"records"
        files["sample_submission.csv"] = rows("id,label", "{n},field")
        write(tmp_path, images("train_images/{n}.jpg") | pictures(["test_images"], 12) | files)
        assert prompts_by_number(load(tmp_path)) == prompts_by_number(load(tmp_path / "train.csv")) == RIGHT
        assert "Left out 12 image(s), as they are not listed" in caplog.text

    @pytest.mark.parametrize(("file", "cell"), [("{}/metadata.csv", "{{n}}.jpg"), ("{}.csv", "{}/{{n}}.jpg")])
    def test_a_table_for_each_part(self, tmp_path, file, cell):
        for part, count in (("train", 6), ("test", 4)):
            table = rows("file_name,label", cell.format(part) + ",{c}", count)
            write(tmp_path, pictures([part], count) | {file.format(part): table})
        split = load(tmp_path)
        assert (sizes(split), names(split, "test")) == ((6, 0, 4), set(pictures(["test"], 4)))

        write(tmp_path, {file.format("test"): b"file_name,label\n0.jpg,a,b"})
        with pytest.raises(DomainClipError, match="line 2: there are more cells"):
            load(tmp_path)

    def test_labels_in_one_table_and_lesions_in_another(self, tmp_path):
        truth, notes = rows("image,field,water", "I{n},{other},{k}"), rows("image,lesion_id", "I{n},L{p}")
        split = load(write(tmp_path, images("Input/I{n}.jpg") | {"GroundTruth.csv": truth, "Metadata.csv": notes}))
        assert (prompts_by_number(split), len(set(split.groups.values()))) == (RIGHT, 3)

    def test_images_that_are_shipped_twice(self, tmp_path):
        write(tmp_path, images("images_part_{half}/I{n}.jpg") | images("copy/I{n}.jpg"))
        write(tmp_path, {"metadata.csv": rows("image_id,dx", "I{n},{c}"), "pixels.csv": rows("p0,p1,label", "1,2,{k}")})
        assert prompts_by_number(load(tmp_path)) == RIGHT

    def test_patient_folders_are_no_classes_when_a_table_labels_them(self, tmp_path):
        write(tmp_path, images("p{p}/{n}.jpg") | {"labels.csv": rows("path,label", "p{p}/{n}.jpg,{c}")})
        assert prompts_by_number(load(tmp_path)) == RIGHT

    def test_class_folders_keep_their_labels_and_gain_the_patients(self, tmp_path, caplog):
        write(tmp_path, images("{c}/{n}.jpg") | {"notes.csv": rows("file,category,patient", "{n}.jpg,k{p},P{p}")})
        split = load(tmp_path)
        assert (prompts_by_number(split), len(set(split.groups.values()))) == (RIGHT, 3)
        assert "The labels are the folders' names" in caplog.text
        assert load(tmp_path, LABEL_COLUMN="category", SPLIT_BY="file").labels == ("k0", "k1", "k2")

    def test_two_tables_are_not_guessed_between(self, tmp_path):
        write(tmp_path, images("{n}.jpg") | dict.fromkeys(("a.csv", "b.csv"), rows("path,label", "{n}.jpg,{c}")))
        with pytest.raises(DomainClipError, match=r"several label files: .*a\.csv, .*b\.csv"):
            load(tmp_path)
