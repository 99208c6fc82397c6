"""Tiny made-up files in place of the data that the manual names. Each function writes one file or folder."""

import bz2
import json
import random
from functools import partial

from tests.support import TOPICS, write_records, write_rows

QUERY_WORDS = ["seattle", "smile", "king", "queen", "man", "woman", "france", "paris", "italy", "war", "water"]
"""The words that the manual looks up among word vectors."""
TOPIC_WORDS = [word for words in TOPICS.values() for word in words]


def labelled_texts(count=40):
    """Returns pairs of a text and its topic. All texts have the same number of words, so all batches have one shape."""
    rng = random.Random(count)
    pairs = []
    for number in range(count):
        topic = list(TOPICS)[number % len(TOPICS)]
        first, second, third = rng.sample(TOPICS[topic], 3)
        pairs.append((f"The {first} met the {second} and the {third}.", topic))
    return pairs


def texts(count=40):
    return [text for text, _ in labelled_texts(count)]


def articles():
    """Returns a title and paragraphs for each topic, in place of the demo's Wikipedia articles."""
    paragraph = "In the war over water number {0}, the {1} met the {2}. The {2} met {0}."
    return [
        (topic, [paragraph.format(n, words[n % 6], words[n % 5]) for n in range(60)]) for topic, words in TOPICS.items()
    ]


def write_lines(lines, path):
    path.write_text("".join(f"{line}\n" for line in lines))


def write_corpus_folder(count, path):
    path.mkdir()
    documents = [f"{text}\nThe {' '.join(QUERY_WORDS)}.\n" for text in texts(count)]
    write_lines(documents, path / "text.txt")


def write_wikipedia_dump(path):
    page = "<page><title>Title</title><ns>0</ns><revision><text>{}</text></revision></page>"
    pages = "".join(page.format(f"{text} The {' '.join(QUERY_WORDS)}.") for text in texts(200))
    path.write_bytes(bz2.compress(f"<mediawiki>{pages}</mediawiki>".encode()))


def write_table(header, rows, path):
    write_rows(path, [header, *rows])


def write_glue(path):
    sst2 = ["sentence\tlabel"]
    rte = ["index\tsentence1\tsentence2\tlabel"]
    for number, (text, topic) in enumerate(labelled_texts(16)):
        sst2.append(f"{text}\t{number % 2}")
        rte.append(f"{number}\t{text}\t{topic}\t{('entailment', 'not_entailment')[number % 2]}")
    for task, lines in {"SST-2": sst2, "RTE": rte}.items():
        (path / task).mkdir(parents=True)
        write_lines(lines, path / task / "train.tsv")
        write_lines(lines[:9], path / task / "dev.tsv")


def write_conll(path):
    path.mkdir()
    for name, count in {"eng.train": 16, "eng.testa": 8}.items():
        lines = []
        for text in texts(count):
            for word in text.removesuffix(".").split():
                lines.append(f"{word} {'B-FARM' if word in TOPICS['farm'] else 'O'}")
            lines.append("")
        write_lines(lines, path / name)


def write_conllu(path):
    lines = []
    for noun in TOPICS["farm"]:
        for number, (word, head, relation) in enumerate([("The", 2, "det"), (noun, 3, "nsubj"), ("met", 0, "root")], 1):
            lines.append(f"{number}\t{word}\t_\tX\t_\t_\t{head}\t{relation}\t_\t_")
        lines.append("")
    write_lines(lines, path)


def write_squad(path):
    paragraphs = []
    for number, text in enumerate(texts(16)):
        answers = [{"text": text.split()[1], "answer_start": 4}] if number % 4 else []
        question = {"id": f"q{number}", "question": "Who met the goat?", "answers": answers}
        paragraphs.append({"context": text, "qas": [question]})
    path.write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))


def write_litbank(path):
    path.mkdir()
    for name in TOPIC_WORDS[:10]:
        lines = [f"#begin document ({name}); part 0"]
        for number, (word, cluster) in enumerate([(name, "(0)"), ("met", "_"), ("it", "(0)")]):
            lines.append("\t".join([name, "0", str(number), word, *"_" * 8, cluster]))
        write_lines([*lines, "", "#end document"], path / f"{name}.conll")


def write_gap(path):
    path.mkdir()
    for split in ("development", "validation"):
        lines = ["ID\tText\tPronoun\tPronoun-offset\tA\tA-offset\tA-coref\tB\tB-offset\tB-coref\tURL"]
        for number, word in enumerate(TOPIC_WORDS[:8]):
            text = f"Ann met Sue and she met the {word}."
            is_ann = number % 2 == 0
            lines.append(f"{split}-{number}\t{text}\tshe\t16\tAnn\t0\t{is_ann}\tSue\t8\t{not is_ann}\t")
        write_lines(lines, path / f"gap-{split}.tsv")


def write_winograd_schemas(path):
    schema = (
        "<schema><text><txt1>The goat met the {0} because</txt1><pron>it</pron><txt2>was lost.</txt2></text>"
        "<answers><answer>The goat</answer><answer>the {0}</answer></answers>"
        "<correctAnswer>{1}</correctAnswer></schema>"
    )
    schemas = [schema.format(word, "AB"[number % 2]) for number, word in enumerate(TOPIC_WORDS[1:])]
    path.write_text(f"<collection>{''.join(schemas)}</collection>")


def write_glove(path):
    rng = random.Random(0)
    words = ["the", *QUERY_WORDS, *TOPIC_WORDS]
    write_lines([" ".join([word, *(f"{rng.gauss(0, 1):.3f}" for _ in range(4))]) for word in words], path)


def write_beir(path):
    """Each query is a few words of the one document that is relevant to it."""
    (path / "qrels").mkdir(parents=True)
    documents = texts(48)
    write_records(
        path / "corpus.jsonl", [{"_id": f"d{n}", "title": "", "text": text} for n, text in enumerate(documents)]
    )
    write_records(path / "queries.jsonl", [{"_id": f"q{n}", "text": text[4:-1]} for n, text in enumerate(documents)])
    for split, numbers in {"train": range(40), "test": range(40, 48)}.items():
        judgements = [f"q{n}\td{n}\t1" for n in numbers]
        write_lines(["query-id\tcorpus-id\tscore", *judgements], path / "qrels" / f"{split}.tsv")


def write_handbook(path):
    path.mkdir()
    for topic, words in TOPICS.items():
        write_lines([f"The {' and the '.join(words)}."], path / f"{topic}.txt")


def write_blimp(path):
    path.mkdir()
    pair = {"sentence_good": "The goat met the whale.", "sentence_bad": "Goat the met the whale."}
    write_records(path / "anaphor.jsonl", [pair | {"linguistics_term": "anaphor_agreement"}])


def write_scored_pairs(path):
    write_rows(
        path, [[first, second, n % 6] for n, (first, second) in enumerate(zip(texts(8), texts(9), strict=False))]
    )


DATA = {
    "corpus": partial(write_corpus_folder, 200),
    "heldout": partial(write_corpus_folder, 20),
    **dict.fromkeys(["notes", "wikipedia", "english"], partial(write_corpus_folder, 200)),
    **dict.fromkeys(["swahili", "thai"], partial(write_corpus_folder, 100)),
    "data/enwiki-latest-pages-articles.xml.bz2": write_wikipedia_dump,
    "tickets.csv": partial(write_table, ["body", "team"], labelled_texts(40)),
    "dev.csv": partial(write_table, ["body", "team"], labelled_texts(41)),
    "unlabelled.txt": partial(write_lines, texts(300)),
    "march.csv": partial(write_table, ["body", "team"], labelled_texts(6)),
    "new.csv": partial(write_table, ["body"], [[text] for text in texts(2)]),
    "pairs.csv": partial(write_table, ["query", "passage"], [texts(2)]),
    "faq.csv": partial(write_table, ["question", "answer"], [[text, f"A {text[4:]}"] for text in texts(40)]),
    "articles.jsonl": partial(write_records, records=[{"text": text} for text in texts(40)]),
    "facts.csv": partial(write_table, ["statement", "answer"], [["The goat met the [MASK].", "farmer"]]),
    **dict.fromkeys(["texts.txt", "news.txt"], partial(write_lines, texts(2))),
    "questions.txt": partial(write_lines, ["Who met the goat?\tThe farmer met the goat."]),
    "pronouns.txt": partial(write_lines, ["Ann met Sue and she met the goat.\tshe\tAnn\tSue"]),
    **dict.fromkeys(["train.en", "train.de", "train.en.gz", "train.de.gz"], partial(write_lines, texts(100))),
    **dict.fromkeys(["val.en", "val.de", "test.en", "test.de"], partial(write_lines, texts(2))),
    "blimp": write_blimp,
    "scifact": write_beir,
    "handbook": write_handbook,
    "handbook-queries.csv": partial(write_table, ["id", "text"], [["q1", "goat"], ["q2", "whale"]]),
    "handbook-judgements.csv": partial(write_table, ["query_id", "doc_id"], [["q1", "farm.txt"], ["q2", "sea.txt"]]),
    "stsb-en-test.csv": write_scored_pairs,
    "glue": write_glue,
    "conll2003": write_conll,
    "en_ewt-ud-dev.conllu": write_conllu,
    **dict.fromkeys(["train-v2.0.json", "dev-v2.0.json"], write_squad),
    "litbank": write_litbank,
    "gap": write_gap,
    "WSCollection.xml": write_winograd_schemas,
    "glove.6B.100d.txt": write_glove,
    "SimLex-999.txt": partial(write_lines, ["king queen 8", "man woman 7", "war smile 1"]),
    "questions-words.txt": partial(write_lines, [": family", "man woman king queen"]),
}
"""For each name that the manual uses, a function that writes its stand-in to a path."""
