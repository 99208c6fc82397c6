"""Makes a `Model` that ONNX Runtime runs, from a folder that `lmjax export --format=onnx` wrote."""

from pathlib import Path

from lmjax.common.arrays import DTypeName, NamedArrays
from lmjax.common.errors import UserError, require
from lmjax.inference.model import Model
from lmjax.inference.onnx_backend import VECTORS_OUTPUT
from lmjax.inference.onnx_runner import GRAPH
from lmjax.inference.saved_model import (
    DESCRIPTION_FILE,
    ModelDescription,
    check_vocabulary,
    read_description,
    read_model_tokenizer,
)
from lmjax.interop.onnx.folder import PACKED_FILE, PADDED_FILE, REMEDY, read_graph_files
from lmjax.interop.onnx.runtime import OnnxGraph, Session, import_runtime
from lmjax.models.embedder_config import EmbedderConfig
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.word_tokenizer import WordTokenizer


def is_onnx_folder(path: Path) -> bool:
    """Returns whether a path is an ONNX export of lmjax's, even one that has lost a file."""
    if (path / PACKED_FILE).exists():
        return True
    return (path / DESCRIPTION_FILE).exists() and (path / PADDED_FILE).exists()


def load_onnx_model(folder: Path, dtype: DTypeName) -> Model:
    """Loads the folder's graph of packed rows, and checks it against the folder's description."""
    require(dtype == "float32", f"An ONNX model computes as it was exported. Leave out `dtype={dtype}`.")
    import_runtime()
    require((folder / DESCRIPTION_FILE).exists(), f"{folder} is damaged: it has no {DESCRIPTION_FILE}. {REMEDY}")
    files = read_graph_files(folder)
    try:
        description = read_description(folder)
        tokenizer = read_model_tokenizer(folder, description)
    except UserError as error:
        raise UserError(f"{str(error).rstrip('.')}. {REMEDY}") from None
    check_vocabulary(tokenizer, description, str(folder))
    graph = OnnxGraph(files, str(folder / PACKED_FILE))
    mismatch = _input_mismatch(graph.session, description, tokenizer) or _output_mismatch(graph.session, description)
    require(not mismatch, f"{folder / PACKED_FILE} does not fit the folder's {DESCRIPTION_FILE}: {mismatch}. {REMEDY}")
    return Model(description, tokenizer, {GRAPH: graph}, dtype)


def _input_mismatch(session: Session, description: ModelDescription, tokenizer: Tokenizer) -> str | None:
    """Names an input of the graph that the tokenizer and the task do not give, if it has one."""
    given = ["ids", "segments", "positions", "token_types", "slots", "skipped_tokens"]
    if tokenizer.has_case_feature:
        given.append("cases")
    if isinstance(tokenizer, WordTokenizer) and tokenizer.spelled:
        given.append("spellings")
    if description.head:
        given += [f"features/{name}" for name in description.head.task.head_inputs]
    for name in session.input_names:
        if name not in given:
            return f"it has an unknown input, {name!r:.60}"
    return None


def _output_mismatch(session: Session, description: ModelDescription) -> str | None:
    """Says how the graph's outputs differ from those of the described model, if they do."""
    head = description.head
    if head and (head.prompt or head.task.reads_documents):
        return "no graph can hold the head that it describes"
    if head:
        sizes_by_kind = head.task.output_sizes._asdict()
        expected = {f"{kind}/{name}": size for kind, sizes in sizes_by_kind.items() for name, size in sizes.items()}
    else:
        embedding = description.embedding or EmbedderConfig()
        expected = {VECTORS_OUTPUT: embedding.widths(description.config.width)[-1]}

    for name, size in expected.items():
        if name not in session.output_shapes:
            return f"it has no output {name}"
        if size is not None and session.output_shapes[name][-1:] != [size]:
            return f"its output {name} has the shape {session.output_shapes[name]}, which should end in {size}"
    for name in session.output_shapes:
        if name.partition("/")[0] not in NamedArrays._fields:
            return f"it has an unknown output, {name!r:.60}"
    return None
