"""Reproduces the scores in docs/results.md, and prints them as a table.

    python scripts/scores.py --data=FOLDER [GROUP ...]

docs/results.md lists what the folder holds. Finished runs are not repeated, and interrupted ones go on.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from lmjax.data.formats.coreference.gap import read_gap_examples
from lmjax.data.tables.options import TableOptions

TINY = "google/bert_uncased_L-2_H-128_A-2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MPNET = "sentence-transformers/all-mpnet-base-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
QA_RECIPE = {"max_length": 192, "overlap": 48, "dropout": 0.0}
QA_RECIPE |= {"train.batch_size": 16, "train.epochs": 1, "train.learning_rate": 1.5e-4}
ONE_EVALUATION = {"train.eval_every": 10**6}
UNTRAINED = {"train.steps": 1, "train.learning_rate": 1e-12, "train.muon_learning_rate": 1e-12}
COVE_CLASSIFIER = {"freeze": True, "train.epochs": 1}
COVE_TAGGER = {"freeze": True, "crf": True, "scheme": "bioes", "train.epochs": 3}


def run_python(*command: Any, flags: dict[str, Any]) -> dict[str, Any]:
    """Runs Python with the arguments and flags, and returns the JSON on the last line of its output."""
    arguments = [sys.executable, *map(str, command), *(f"--{name}={value}" for name, value in flags.items())]
    finished = subprocess.run(arguments, stdout=subprocess.PIPE, text=True)
    if finished.returncode:
        sys.exit(finished.returncode)
    if not finished.stdout:
        return {}
    return json.loads(finished.stdout.splitlines()[-1])


def print_row(model: str, data: str, result: dict[str, Any], *names: str) -> None:
    """Prints one row of the table, with the result's scores of the given names."""
    print(f"| {model} | {data} | {', '.join(f'{name} {result[name]:.2f}' for name in names)} |", flush=True)


class Scores:
    """The runs behind the table. Each public method is a group of rows, which the command line can name."""

    def __init__(self, data: Path, workdir: Path, seed: int, minutes: float | None) -> None:
        self._data = data
        self._workdir = workdir
        self._seed = seed
        self._minutes = minutes

    def fast_tiny(self) -> None:
        model = str(self._workdir / "fast_tiny")
        text = self._data / "wikipedia"
        flags = {"config": "fast_tiny", "data.train": text / "A[AB]/*", "data.eval": text / "AC/wiki_00*"}
        print_row(
            "fast_tiny", "Wikipedia", run_python("-m", "lmjax.pretrain", flags=flags | {"workdir": model}), "eval_loss"
        )
        self._glue("fast_tiny", model, "sst2", "stsb", "mrpc")

    def fast_hour(self) -> None:
        self._score_dev_sets("fast_hour")

    def portable_hour(self) -> None:
        self._score_dev_sets("portable_hour")

    def held_out_tasks(self) -> None:
        """These tasks are only for reporting. Do not use them to tune a pretraining recipe."""
        self._score_held_out_tasks("bert_tiny", TINY)
        for preset in ("fast_hour", "portable_hour"):
            self._score_held_out_tasks(preset, self._pretrain_on_all_text(preset)["model"])

    def bert_tiny(self) -> None:
        self._glue("bert_tiny", TINY, "sst2", "mrpc", "stsb", "rte")

    def bert_base(self) -> None:
        self._glue("bert_base", "google-bert/bert-base-uncased", "mrpc")

    def bert_large(self) -> None:
        """The memory is that of the largest process so far, so run this group alone."""
        flags = {"config": "bert_large", "data.train": self._data / "wikipedia/A[AB]/*", "train.batch_size": 2}
        run_python("-m", "lmjax.pretrain", flags=flags | {"train.steps": 2, "workdir": self._workdir / "bert_large"})
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
        print_row("bert_large", "Two steps of two rows", {"GB": peak}, "GB")

    def published(self) -> None:
        for model, task, data, names in (
            ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "sst2", "glue/SST-2/dev.tsv*", ["accuracy"]),
            ("dslim/bert-base-NER", "ner", "conll2003/eng.testb*", ["f1"]),
            (
                "distilbert/distilbert-base-cased-distilled-squad",
                "squad",
                "squad/dev-v1.1.json*",
                ["exact_match", "f1"],
            ),
        ):
            print_row(model, data, self._evaluate(task, data, model=model), *names)

    def ner_tiny(self) -> None:
        print_row("bert_tiny", "eng.testa", self._finetune("bert_tiny", TINY, "ner", "conll2003"), "f1")

    def ner_base(self) -> None:
        flags = {"context": True, "train.epochs": 1}
        result = self._finetune("bert_base", "google-bert/bert-base-cased", "ner", "conll2003", flags)
        print_row("bert_base", "eng.testa", result, "f1")
        print_row("bert_base", "eng.testb", self._evaluate("ner", "conll2003/eng.testb*", model=result["model"]), "f1")

    def squad(self) -> None:
        result = self._finetune("minilm", MINILM, "squad", "squad/train-v1.1.part.json*", self._squad_flags())
        print_row("minilm", "XQuAD", result, "exact_match", "f1")

    def squad_reference(self) -> None:
        output = self._workdir / "transformers-squad.json"
        if not output.exists():
            flags = {"model": MINILM, "data": self._file("squad/train-v1.1.part.json*"), "output": output}
            run_python(Path(__file__).with_name("reference_qa.py"), flags=flags | self._squad_flags())
        result = self._evaluate("squad", "squad/xquad.en.json*", predictions=output)
        print_row("minilm in transformers", "XQuAD", result, "exact_match", "f1")

    def nq(self) -> None:
        pages = self._qed_pages()
        baseline = self._evaluate("nq", pages, predictions=pages / "baseline.json")
        print_row("most shared words", "QED pages", baseline, "long_f1")
        result = self._finetune("bert_tiny", TINY, "nq", pages, {"train.epochs": 1})
        print_row("bert_tiny", "QED pages", result, "long_f1", "short_f1")

    def coref(self) -> None:
        result = self._finetune("minilm", MINILM, "coref", "litbank")
        print_row("minilm", "LitBank", result, "muc", "b_cubed", "ceaf_e", "f1", "mention_f1")

    def gap(self) -> None:
        test = self._file("gap/gap-test.tsv*")
        nearer_name = self._workdir / "gap-nearer.tsv"
        with nearer_name.open("w") as file:
            for example in read_gap_examples(test, TableOptions()):
                pronoun_start, pronoun_end = example.pronoun
                distances = [max(start - pronoun_end, pronoun_start - end) for start, end in example.candidates]
                first_is_nearer = distances[0] <= distances[1]
                print(example.id, first_is_nearer, not first_is_nearer, sep="\t", file=file)
        model = self._finetune("minilm", MINILM, "gap", "gap", {"train.epochs": 2})["model"]
        names = ("f1", "f1_masculine", "f1_feminine")
        print_row("the nearer name", "GAP test", self._evaluate("gap", test, predictions=nearer_name), *names)
        print_row("minilm", "GAP test", self._evaluate("gap", test, model=model), *names)

    def wsc(self) -> None:
        for data in ("wsc/WSCollection.xml*", "wsc/superglue/val.jsonl*"):
            result = self._evaluate("wsc", data, model="google-bert/bert-base-uncased")
            print_row("bert_base, masked LM", data, result, "accuracy")

    def scratch(self) -> None:
        for task, data, flags, score in (
            ("ner", "conll2003", {}, "f1"),
            ("stsb", "glue", {}, "spearman"),
            ("squad", "squad/train-v1.1.part.json*", self._squad_flags() | {"train.learning_rate": 5e-4}, "f1"),
        ):
            for name, start_flags in (("bert_tiny", {}), ("bert_tiny_scratch", {"scratch": True})):
                print_row(name, task, self._finetune(name, TINY, task, data, flags | start_flags), score)

    def word2vec(self) -> None:
        self._vectors("cbow")
        self._vectors("skipgram")

    def gensim(self) -> None:
        for kind in ("cbow", "skipgram"):
            output = self._workdir / f"gensim-{kind}.bin"
            if not output.exists():
                flags = {"data": self._data / "wikipedia", "kind": kind, "output": output}
                run_python(Path(__file__).with_name("reference_vectors.py"), flags=flags)
            self._score_vectors(f"gensim {kind}", str(output))

    def cbow_variants(self) -> None:
        self._vectors("cbow_flax", {"config": "cbow", "objective.backend": "flax"})
        for rate in (0.05, 0.2):
            flags = {"config": "cbow", "objective.divide_gradient": True, "train.learning_rate": rate}
            self._vectors(f"cbow_divided_{rate}", flags)

    def counts(self) -> None:
        self._vectors("glove")
        self._vectors("glove_uncentred", {"config": "glove", "objective.center": False})
        self._vectors("spectral")

    def classifiers(self) -> None:
        for preset in ("bow", "cbow_classifier", "bilstm"):
            for name, model in self._starting_vectors(preset):
                print_row(name, "sst2", self._finetune(name, model, "sst2", "glue", {"config": preset}), "accuracy")

    def bilstm_crf(self) -> None:
        for name, model in self._starting_vectors("bilstm_crf"):
            result = self._finetune(name, model, "ner", "conll2003", {"config": "bilstm_crf"})
            print_row(name, "eng.testa", result, "f1")
            print_row(name, "eng.testb", self._evaluate("ner", "conll2003/eng.testb*", model=result["model"]), "f1")

    def reader(self) -> None:
        _, (name, model) = self._starting_vectors("reader")
        flags = {"config": "reader", "eval_data": self._file("squad/xquad.en.json*"), "train.epochs": 3}
        result = self._finetune(name, model, "squad", "squad/train-v1.1.part.json*", flags)
        print_row(name, "XQuAD", result, "exact_match", "f1")
        result = self._finetune(name, model, "nq", self._qed_pages(), {"config": "reader", "train.epochs": 1})
        print_row(name, "QED pages", result, "long_f1", "short_f1")

    def elmo_tiny(self) -> None:
        model = str(self._workdir / "elmo_tiny")
        text = self._data / "wikipedia"
        texts = {"train": text / "A[AB]/*", "eval": text / "AC/wiki_00*"}
        names = ("forward_perplexity", "backward_perplexity")
        flags = {f"data.{split}": files for split, files in texts.items()}
        print_row(
            "Kneser-Ney bigrams",
            "Wikipedia",
            run_python(Path(__file__).with_name("kneser_ney.py"), flags=texts),
            *names,
        )
        result = run_python("-m", "lmjax.pretrain", flags={"config": "elmo_tiny", "workdir": model, **flags})
        print_row("elmo_tiny", "Wikipedia", result, *names, "unknown_share")
        result = self._finetune("elmo_tiny", model, "ner", "conll2003")
        print_row("elmo_tiny", "eng.testa", result, "f1")
        print_row("elmo_tiny", "eng.testb", self._evaluate("ner", "conll2003/eng.testb*", model=result["model"]), "f1")
        head = json.loads(Path(result["model"], "lmjax.json").read_text())["head"]
        same_readout = {"config": "bilstm_crf", "readout.word_dropout": head["readout"]["word_dropout"]}
        print_row(
            "Without ELMo", "eng.testa", self._finetune("without_elmo", "", "ner", "conll2003", same_readout), "f1"
        )

    def translation_tiny(self) -> None:
        flags = {"config": "translation_tiny", "workdir": self._workdir / "translation_tiny", **self._multi30k()}
        result = run_python("-m", "lmjax.pretrain", flags=flags)
        print_row("translation_tiny", "Multi30k val", result, "bleu", "chrf", "eval_loss")
        self._translate("translation_tiny", result["model"])

    def cove(self) -> None:
        """The three encoders have the same frozen vectors, and get the same network and budget on top."""
        vectors = self._pretrain_vectors("skipgram")
        flags = {"config": "cove", "init": vectors, **self._multi30k()}
        trained = run_python("-m", "lmjax.pretrain", flags=flags | {"workdir": self._workdir / "cove"})
        print_row("cove", "Multi30k val", trained, "eval_loss")
        flags |= UNTRAINED | {"workdir": self._workdir / "cove_untrained"}
        untrained = run_python("-m", "lmjax.pretrain", flags=flags)
        for name, model in (("vectors", vectors), ("cove_untrained", untrained["model"]), ("cove", trained["model"])):
            print_row(name, "sst2", self._finetune(name, model, "sst2", "glue", COVE_CLASSIFIER), "accuracy")
            print_row(name, "eng.testa", self._finetune(name, model, "ner", "conll2003", COVE_TAGGER), "f1")

    def families(self) -> None:
        text = self._data / "wikipedia"
        for family in ("roberta", "albert", "electra", "ernie", "multilingual", "modernbert", "gpt", "t5"):
            flags = {"config": f"{family}_tiny", "data.train": text / "A[AB]/*", "data.eval": text / "AC/wiki_00*"}
            flags |= {"data.eval_rows": 256, "workdir": self._workdir / f"{family}_tiny", **ONE_EVALUATION}
            baseline = "constant_loss" if family == "electra" else "unigram_loss"
            print_row(
                f"{family}_tiny", "Wikipedia", run_python("-m", "lmjax.pretrain", flags=flags), "eval_loss", baseline
            )

    def writers(self) -> None:
        print_row("t5-small", "sst2", self._evaluate("sst2", "glue", model="google-t5/t5-small"), "accuracy")
        flags = {"train.steps": 400}
        print_row(
            "distilgpt2", "sst2", self._finetune("gpt2", "distilbert/distilgpt2", "sst2", "glue", flags), "accuracy"
        )

    def probes(self) -> None:
        def probe(kind: str, model: str, data: str, **flags: Any) -> dict[str, Any]:
            flags |= {"model": model, "data": self._data / data, "output": self._workdir / "probes"}
            return run_python("-m", "lmjax", "probe", kind, flags=flags)

        bert = "google-bert/bert-base-uncased"
        dev = "ud_ewt/en_ewt-ud-dev.conllu*"
        result = probe("cloze", "google-bert/bert-base-cased", "lama/Squad")
        print_row("bert_base, cased", "LAMA SQuAD", result, "precision_at_1", "precision_at_10")
        relations = probe("heads", bert, dev)["relations"]
        for name in ("det", "obj"):
            print_row("bert_base", f"EWT {name}", relations[name], "accuracy", "offset_accuracy")
        chains = ["left_chain", "right_chain", "closed_left_chain", "closed_right_chain"]
        print_row("bert_base", "EWT", probe("syntax", bert, dev, sample=60, max_words=15), "uas", *chains)
        result = probe("layers", MINILM, "ud_ewt/en_ewt-ud-test.conllu*", eval_data=self._file(dev), sample=500)
        print_row("minilm", "EWT parts of speech", result, "accuracy", "best_layer", "commonest_tag")

    def grammar(self) -> None:
        self._blimp("distilgpt2", "distilbert/distilgpt2")

    def search(self) -> None:
        for name, flags in (
            ("minilm", {"model": MINILM}),
            ("BM25", {"model": "bm25"}),
            ("minilm and BM25", {"model": MINILM, "hybrid": True}),
        ):
            result = self._evaluate("retrieval", "scifact", split="test", **flags)
            print_row(name, "SciFact test", result, "ndcg_at_10", "mrr_at_10", "recall_at_100")
        for name, model in (("minilm", MINILM), ("mpnet", MPNET)):
            print_row(name, "STS-B test", self._evaluate("sts", "stsb_test", model=model), "spearman", "pearson")

    def scifact_judgements(self) -> None:
        model = self._finetune("judgements", MINILM, "embedding", "scifact")["model"]
        for name, hybrid in (("tuned minilm", False), ("tuned minilm and BM25", True)):
            result = self._evaluate("retrieval", "scifact", split="test", model=model, hybrid=hybrid)
            print_row(name, "SciFact test", result, "ndcg_at_10")

    def scifact_unpaired(self) -> None:
        model = self._finetune("unpaired", MINILM, "embedding", self._file("scifact/corpus.*"), {"unpaired": True})[
            "model"
        ]
        for split in ("train", "test"):
            result = self._evaluate("retrieval", "scifact", split=split, model=model)
            print_row("minilm tuned on the documents", f"SciFact {split}", result, "ndcg_at_10")

    def fast_hour_embedder(self) -> None:
        dev = {"eval_data": self._file("glue/STS-B/dev.*")}
        model = self._pretrain_on_all_text("fast_hour")["model"]
        model = self._finetune("nli", model, "embedding", self._file("nli/train.*"), dev)["model"]
        recipe = dev | {"train.epochs": 4, "token_learning_rate": 2e-3}
        result = self._finetune("nli-stsb", model, "embedding", self._file("glue/STS-B/train.*"), recipe)
        print_row("fast_hour as an embedder", "STS-B dev", result, "spearman")
        result = self._evaluate("sts", "stsb_test", model=result["model"])
        print_row("fast_hour as an embedder", "STS-B test", result, "spearman")

    def few_shot(self) -> None:
        for split in ("shots10", "shots5"):
            self._banking77("minilm", MINILM, split)

    def starting_models(self) -> None:
        """A dev split beside `shots10` spares the folds, so each time is that of one training."""
        folder = self._workdir / "shots10"
        folder.mkdir(exist_ok=True)
        for source, target in (("shots10", "train"), ("dev", "dev")):
            file = self._file(f"banking77/{source}.*")
            shutil.copy(file, folder / file.name.replace(source, target))
        for name, model in (("bert_tiny", TINY), ("minilm", MINILM), ("mpnet", MPNET), ("multilingual", MULTILINGUAL)):
            start = time.perf_counter()
            trained = self._finetune(f"{name}-folder", model, "classify", folder.resolve())
            seconds = time.perf_counter() - start
            result = self._evaluate("classify", "banking77/test.*", model=trained["model"])
            print_row(
                name, "shots10 to test", result | {"seconds": seconds}, "accuracy", "calibration_error", "seconds"
            )

    def banking77(self) -> None:
        self._banking77("minilm", MINILM, "train")

    def self_training(self) -> None:
        self._banking77("minilm_unlabelled", MINILM, "shots5", {"unlabelled": self._file("banking77/dev.*")})

    def zero_shot(self) -> None:
        for name, flags in (("minilm", {}), ("minilm, names alone", {"unlabelled": "none"})):
            result = self._evaluate("classify", "banking77/test.*", model=MINILM, zero_shot=True, **flags)
            print_row(name, "Banking77 test", result, "accuracy", "calibration_error")

    def _banking77(self, name: str, model: str, split: str, flags: dict[str, Any] | None = None) -> None:
        """Trains with the default settings on one file, and scores `test`, with and without abstaining."""
        start = time.perf_counter()
        trained = self._finetune(f"{name}-{split}", model, "classify", self._file(f"banking77/{split}.*"), flags)
        seconds = time.perf_counter() - start
        print_row(name, f"{split}, its own estimate", trained | {"seconds": seconds}, "accuracy", "seconds")
        result = self._evaluate("classify", "banking77/test.*", model=trained["model"])
        print_row(name, f"{split} to test", result, "accuracy", "calibration_error")
        if split == "shots10":
            result = self._evaluate("classify", "banking77/test.*", model=trained["model"], precision=95)
            print_row(name, f"{split} to test, at a precision of 95", result, "precision", "coverage")

    def _multi30k(self) -> dict[str, Path]:
        """Returns the flags that name Multi30k's English and German files, for training and for evaluation."""
        names = {"train": "train.en", "train_target": "train.de", "eval": "val.en", "eval_target": "val.de"}
        return {f"data.{field}": self._file(f"multi30k/{name}*") for field, name in names.items()}

    def _translate(self, name: str, model: str) -> None:
        files = {"data": self._file("multi30k/test.en*"), "target": self._file("multi30k/test.de*")}
        result = self._evaluate("translate", model=model, beams=4, **files)
        print_row(name, f"Multi30k test, {result['signature'].replace('|', ' ')}", result, "bleu", "chrf")

    def _pretrain_on_all_text(self, preset: str) -> dict[str, Any]:
        texts = (self._data / "wikipedia", self._data / "books")
        flags = {"config": preset, "workdir": self._workdir / preset}
        if self._minutes:
            flags["train.minutes"] = self._minutes
        return run_python("-m", "lmjax.pretrain", "--data.train", *texts, flags=flags)

    def _score_dev_sets(self, preset: str) -> None:
        """Pretrains the preset, and scores it on the five dev sets that were used to tune it."""
        result = self._pretrain_on_all_text(preset)
        model = result["model"]
        print_row(preset, f"Wikipedia and books, {result['step']:,} steps", result, "eval_loss")
        self._glue(preset, model, "sst2", "mrpc", "stsb", "rte")
        print_row(preset, "eng.testa", self._finetune(preset, model, "ner", "conll2003"), "f1")

    def _score_held_out_tasks(self, name: str, model: str) -> None:
        pairs = {"text": "premise", "text_pair": "hypothesis", "label": "label"}
        trained = self._finetune(f"{name}-nli", model, "classify", "nli", pairs)["model"]
        print_row(name, "SNLI test", self._evaluate("classify", "snli/test.*", model=trained), "accuracy")

        trained = self._finetune(f"{name}-banking77", model, "classify", "banking77")["model"]
        print_row(name, "Banking77 test", self._evaluate("classify", "banking77/test.*", model=trained), "accuracy")

        print_row(name, "CoLA dev", self._finetune(name, model, "cola", "glue"), "matthews")

        dev = {"eval_data": self._file("wnut17/emerging.dev.*")}
        trained = self._finetune(f"{name}-wnut17", model, "ner", "wnut17/wnut17train.*", dev)["model"]
        print_row(name, "WNUT-17 test", self._evaluate("ner", "wnut17/emerging.test.*", model=trained), "f1")

        self._blimp(name, model)

    def _blimp(self, name: str, model: str) -> None:
        flags = {"model": model, "data": self._data / "blimp", "output": self._workdir / "probes" / name}
        print_row(name, "BLiMP", run_python("-m", "lmjax", "probe", "grammar", flags=flags), "accuracy")

    def _starting_vectors(self, preset: str) -> list[tuple[str, str]]:
        """Returns the name and the starting model of a baseline's runs from random vectors and from skip-gram's."""
        return [(f"{preset}_random", ""), (f"{preset}_skipgram", self._pretrain_vectors("skipgram"))]

    def _pretrain_vectors(self, name: str, flags: dict[str, Any] | None = None) -> str:
        run = {"config": name, "data.train": self._data / "wikipedia", "workdir": self._workdir / name}
        return run_python("-m", "lmjax.pretrain", flags=run | (flags or {}))["model"]

    def _vectors(self, name: str, flags: dict[str, Any] | None = None) -> None:
        self._score_vectors(name, self._pretrain_vectors(name, flags))

    def _score_vectors(self, name: str, model: str) -> None:
        for task, data, score in (
            ("similarity", "wordsim353.tsv", "spearman"),
            ("similarity", "simlex999.txt", "spearman"),
            ("analogy", "questions-words.txt", "accuracy"),
        ):
            print_row(name, data, self._evaluate(task, f"wordvec/{data}*", model=model), score, "coverage")

    def _qed_pages(self) -> Path:
        pages = self._workdir.resolve() / "qed"
        run_python(
            Path(__file__).with_name("qed_pages.py"), flags={"data": self._file("nq/qed-dev.*"), "output": pages}
        )
        return pages

    def _file(self, pattern: str) -> Path:
        return next(self._data.glob(pattern), self._data / pattern)

    def _squad_flags(self) -> dict[str, Any]:
        return QA_RECIPE | {"eval_data": self._file("squad/xquad.en.json*")}

    def _glue(self, name: str, model: str, *tasks: str) -> None:
        for task in tasks:
            print_row(
                name, task, self._finetune(name, model, task, "glue"), "spearman" if task == "stsb" else "accuracy"
            )

    def _finetune(
        self, name: str, model: str, task: str, data: Any, flags: dict[str, Any] | None = None
    ) -> dict[str, Any]:
        run = {"train.seed": self._seed, "workdir": self._workdir / f"{name}-{task}-{self._seed}", **ONE_EVALUATION}
        run |= {"model": model, "task": task, "data": self._data / data}
        return run_python("-m", "lmjax.finetune", flags=run | (flags or {}))

    def _evaluate(self, task: str, data: Any, **flags: Any) -> dict[str, Any]:
        return run_python("-m", "lmjax", "evaluate", flags={"task": task, "data": self._data / data, **flags})


def main() -> None:
    groups = [name for name in vars(Scores) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", default=groups, help=f"of {', '.join(groups)}; by default all")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0, help="the fine-tuning seed")
    parser.add_argument("--minutes", type=float, help="a shorter budget for the hour's presets, in its own --workdir")
    parser.add_argument("--workdir", type=Path, default=Path("runs/scores"))
    options = parser.parse_args()
    unknown = set(options.groups) - set(groups)
    if unknown:
        parser.error(f"{', '.join(unknown)} is not one of {', '.join(groups)}")
    options.workdir.mkdir(parents=True, exist_ok=True)
    print("| Model | Data | Scores |\n|---|---|---|", flush=True)
    for group in options.groups:
        getattr(Scores(options.data, options.workdir, options.seed, options.minutes), group)()


if __name__ == "__main__":
    main()
