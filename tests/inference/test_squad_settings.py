import lmjax
from lmjax.tasks.squad.squad_task import Squad
from tests.interop.references import saved


def test_an_imported_squad_2_model_abstains_and_an_export_keeps_that(tmp_path):
    folder = tmp_path / "theirs"
    folder.mkdir()
    saved(folder, "Bert", "ForQuestionAnswering")
    assert lmjax.load(folder).description.head.task.threshold is None
    (folder / "README.md").write_text("---\ndatasets:\n- squad_v2\n---\n")
    lmjax.run(lmjax.ExportConfig(model=str(folder), output=str(tmp_path / "ours")))
    task = lmjax.load(tmp_path / "ours").description.head.task
    assert task == Squad("squad", threshold=0.0, max_question_tokens=None)
