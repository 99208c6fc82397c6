import pytest

from lmjax.common.errors import UserError
from lmjax.data.formats.retrieval.collection import read_collection
from lmjax.data.reading import ReadingContext
from lmjax.tasks.base.options import TextOptions

PICTURE = b"\x89PNG\r\n\x1a\n" + bytes(range(32)) * 9


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Writes the files, and returns the documents in `data`, which is by default the first file, with the skips."""
    monkeypatch.chdir(tmp_path)

    def write_and_read(files, data=None, id_column=None, **options):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        reading = ReadingContext()
        documents = read_collection(data or next(iter(files)), TextOptions(**options), reading, id_column)
        return dict(documents), reading.counts()

    return write_and_read


@pytest.mark.parametrize(
    "files",
    [
        {"a.jsonl": '{"_id": 7, "text": "Hay."}\n{"_id": "b", "title": "Goats", "text": "They eat."}\n'},
        {"a.jsonl": '{"id": "b", "title": "Goats", "text": "They eat."}\n{"text": "Hay.", "id": 7}\n'},
        {"a.txt": '{"id": "7", "title": null, "text": "Hay."}\n{"id": "b", "text": "Goats They eat."}'},
        {"a.csv": "\ufeffID;Title;Text\r\n 7 ;;Hay.\r\n\r\nb;Goats;They eat.\r\n"},
        {"a.txt": "Export\n\ndoc_id\ttitle\ttext\n7\t\tHay.\nb\tGoats\tThey eat.\n"},
    ],
)
def test_a_tables_ids_are_found_and_its_titles_joined(read, files):
    assert read(files) == ({"7": "Hay.", "b": "Goats They eat."}, {})


def test_columns_can_be_named_or_numbered_and_rows_without_ids_are_counted(read):
    files = {"a.csv": "key,body\nx,Hay\ny,\nz,Goats\n"}
    assert read(files, text="body") == ({"1": "Hay", "3": "Goats"}, {"empty_text": 1})
    assert read(files, text="body", id_column="key")[0] == {"x": "Hay", "z": "Goats"}
    assert read({"a.tsv": "0\tHay\n5\tGoats\n"}, text="2", id_column="1")[0] == {"0": "Hay", "5": "Goats"}


def test_texts_keep_their_white_space_so_that_offsets_fit_the_users_own(read):
    assert read({"a.jsonl": '{"text": "\\n  Hay "}'})[0] == {"1": "\n  Hay "}
    assert read({"a.txt": "  Hay, text, goats\n\ntext\n"}) == ({"1": "  Hay, text, goats", "3": "text"}, {})
    assert read({"a.txt": "\nHay\r\nGoats\n"}, data_format="text")[0] == {"a.txt": "\nHay\nGoats\n"}


def test_each_text_in_a_folder_is_a_document_and_other_files_are_counted(read):
    files = {
        "notes/a.md": "Hay\nGoats\n",
        "notes/old/b.txt": "Barn".encode("utf-16"),
        "notes/faq.csv": "text\nWhy?\n",
        "notes/logo.png": PICTURE,
        "notes/empty.txt": "",
        "notes/package.json": '{"name": "a"}',
        "notes/.git/config": "hidden",
    }
    expected = {"a.md": "Hay\nGoats\n", "old/b.txt": "Barn", "faq.csv:1": "Why?"}
    assert read(files, "notes") == (expected, {"not_text": 2, "other_tables": 1})
    assert read({}, "notes/*.md")[0] == {"notes/a.md": "Hay\nGoats\n"}
    assert read({}, "notes/*.md", data_format="lines")[0] == {"notes/a.md:1": "Hay", "notes/a.md:2": "Goats"}


def test_of_a_beir_folder_only_the_corpus_is_read(read):
    files = {
        "set/corpus.jsonl": '{"_id": "d", "text": "Hay"}',
        "set/queries.jsonl": '{"_id": "q", "text": "Food?"}',
        "set/qrels/test.tsv": "q\td\t1",
    }
    assert read(files, "set") == ({"d": "Hay"}, {})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": "id,text\n1,Hay\n1,Goats\n"}, "a.csv, line 3: the id '1' is repeated"),
        ({"a.csv": "id,text\n1,Hay\n,Goats\n"}, "line 3: the document has no id"),
        ({"a.csv": "id,text\n"}, "the collection is empty"),
        ({"a.txt": "\n \n"}, "the collection is empty"),
        ({"a.jsonl": ""}, "is empty"),
        ({"a.csv": "id,body\n1,Hay\n"}, "no column 'text'.*Name the column with `text`"),
        ({"a.png": PICTURE}, "binary file"),
    ],
)
def test_mistakes_are_named(read, files, message):
    with pytest.raises(UserError, match=message):
        read(files)
