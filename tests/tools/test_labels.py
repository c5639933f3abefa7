"""Files of class names, as people save them."""

import pytest

import tnncc
from tnncc.tools.labels import read_labels

NAMES = ["tench, Tinca tinca", "café", "potter's wheel"]
FILES = {
    "plain.txt": "tench, Tinca tinca\ncafé\n\npotter's wheel",
    "plain.csv": '"tench, Tinca tinca"\ncafé\npotter\'s wheel\n',
    "spaces.txt": "0 tench, Tinca tinca\n1 café\n2 potter's wheel\n",
    "commas.txt": "0,tench, Tinca tinca\n1,café\n2,potter's wheel\n",
    "python.txt": "{0: 'tench, Tinca tinca',\n 1: 'café',\n 2: \"potter's wheel\"}",
    "two.csv": 'id,name\n2,potter\'s wheel\n0,"tench, Tinca tinca"\n1,café\n',
    "three.csv": '0,"tench, Tinca tinca",fish\n1,café,place\n2,potter\'s wheel,tool\n',
    "ragged.csv": '0, "tench, Tinca tinca"\n1, café, "two\nlines"\n2, potter\'s wheel,,\n,,\n',
    "quoted.csv": '"0","tench, Tinca tinca","7"\n"1","café","8"\n"2","potter\'s wheel","9"\n',
    "excel.csv": "Classes;;\nid;name;count\n0;tench, Tinca tinca;1,5\n1;café;2\n2;potter's wheel;3\n;;\n",
    "third.csv": 'index,mid,display_name\n0,/m/a,"tench, Tinca tinca"\n1,/m/b,café\n2,/m/c,potter\'s wheel\n',
    "last.csv": 'kind,Class name,id\nplace,café,1\nfish,"tench, Tinca tinca",0\ntool,potter\'s wheel,2\n',
    "pandas.csv": 'id,name\n0.0,"tench, Tinca tinca"\n1.0,café\n2.0,potter\'s\xa0wheel\n',
    "spaces.csv": "0 tench, Tinca tinca\n1 café\n2 potter's wheel\n",
    "tabs.txt": "0\ttench, Tinca tinca\tfish\n1\tcafé\tplace\n2\tpotter's wheel\ttool\n",
    "aligned.txt": "0\t\ttench, Tinca tinca\n1\t\tcafé\n2\t\tpotter's wheel\n",
    "list.json": '["tench, Tinca tinca", "café", "potter\'s wheel"]',
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r"), ("utf-16", "\r\n")])
def test_every_form_gives_the_same_names(tmp_path, name, encoding, newline):
    (tmp_path / name).write_text(FILES[name], encoding, newline=newline)
    assert read_labels(tmp_path / name, 3) == NAMES


def test_text_that_is_cut_inside_a_character_is_refused(tmp_path):
    (tmp_path / "a.txt").write_bytes("cat\ndog".encode("utf-16")[:-1])
    with pytest.raises(tnncc.FormatError, match=r"a\.txt: .* cut short"):
        read_labels(tmp_path / "a.txt", 2)


@pytest.mark.parametrize("text", ["id,name\n0,ant\n1,bee\n", "name,id\nbee,1\nant,0\n", "ant\nbee\n"])
def test_a_detector_does_not_say_how_many_there_are(text, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    assert read_labels(tmp_path / "a.csv", None) == ["ant", "bee"]
