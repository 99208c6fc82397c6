from lmjax.training.planning.collectives import summarize_collectives


def test_collectives_are_read_from_a_programs_text():
    text = """%a = bf16[8,64]{1,0:T(8,128)(2,1)} all-gather(%x), dimensions={0}
    %b = ((f32[4]{0}, f32[]), (f32[4]{0}, f32[])) all-reduce-start(%y, %z)
    %c = (f32[4]{0}, /*index=1*/f32[]) all-reduce-done(%b)"""
    assert summarize_collectives(text) == {
        "all-gather": {"count": 1, "largest": 1024},
        "all-reduce": {"count": 2, "largest": 16},
    }
