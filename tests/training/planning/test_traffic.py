"""The count of a GPU program's memory traffic, against sums worked by hand."""

from lmjax.training.planning.hlo import parse_hlo
from lmjax.training.planning.traffic import list_kernels

PROGRAM = """HloModule step, is_scheduled=true

%lookup (table: f32[1000,8], ids: s32[4,1]) -> bf16[4,8] {
  %ids = s32[4,1]{1,0} parameter(1)
  %table = f32[1000,8]{1,0} parameter(0)
  %same = f32[1000,8,1]{2,1,0} bitcast(%table)
  %rows = f32[4,8]{1,0} gather(%same, %ids), offset_dims={1}, metadata={op_name="jit(step)/gather(x), y"}
  ROOT %narrow = bf16[4,8]{1,0} convert(%rows)
}

%store (stack: bf16[3,4,8], layer: bf16[1,4,8], turn: s32[]) -> bf16[3,4,8] {
  %stack = bf16[3,4,8]{2,1,0} parameter(0)
  %layer = bf16[1,4,8]{2,1,0} parameter(1)
  %turn = s32[] parameter(2)
  ROOT %stored = bf16[3,4,8]{2,1,0} dynamic-update-slice(%stack, %layer, %turn, %turn, %turn)
}

%body (state: (bf16[3,4,8], bf16[1,4,8], s32[])) -> (bf16[3,4,8], bf16[1,4,8], s32[]) {
  %state = (bf16[3,4,8]{2,1,0}, bf16[1,4,8]{2,1,0}, s32[]) parameter(0)
  %old = bf16[3,4,8]{2,1,0} get-tuple-element(%state), index=0
  %x = bf16[1,4,8]{2,1,0} get-tuple-element(%state), index=1
  %i = s32[] get-tuple-element(%state), index=2
  %new = bf16[3,4,8]{2,1,0} fusion(%old, %x, %i), kind=kLoop, calls=%store
  ROOT %next = (bf16[3,4,8]{2,1,0}, bf16[1,4,8]{2,1,0}, s32[]) tuple(%new, %x, %i)
}

ENTRY %main (p0: f32[1000,8], p1: s32[4,1], p2: bf16[8,6], p3: (bf16[3,4,8], bf16[1,4,8], s32[])) -> pred[4,6] {
  %p0 = f32[1000,8]{1,0} parameter(0)
  %p1 = s32[4,1]{1,0} parameter(1)
  %p2 = bf16[8,6]{1,0} parameter(2)
  %p3 = (bf16[3,4,8]{2,1,0}, bf16[1,4,8]{2,1,0}, s32[]) parameter(3)
  %embedded = bf16[4,8]{1,0} fusion(%p0, %p1), kind=kLoop, calls=%lookup
  %loop = (bf16[3,4,8], bf16[1,4,8], s32[]) while(%p3), body=%body, backend_config={"known_trip_count":{"n":"3"}}
  %product = (bf16[4,6]{1,0}, s8[64]{0}) custom-call(%embedded, %p2), custom_call_target="__cublas$lt$matmul", \
backend_config={"lhs_contracting_dimensions":["1"]}
  %y = bf16[4,6]{1,0} get-tuple-element(%product), index=0
  %sending = ((bf16[4,6]{1,0}), bf16[8,6]{1,0}) all-gather-start(%y), dimensions={0}
  %received = bf16[8,6]{1,0} all-gather-done(%sending)
  ROOT %attention = pred[4,6]{1,0} custom-call(%y, /*index=1*/%received), custom_call_target="__gpu$xla.gpu.triton"
}
"""


def test_kernels_count_their_operands_and_results_but_slices_for_tables_and_nothing_for_products():
    found = {kernel.instruction.name: (kernel.bytes, kernel.flops) for kernel in list_kernels(parse_hlo(PROGRAM))}
    assert found == {
        "embedded": (4 * 8 * 4 + 4 * 4 + 4 * 8 * 2, 0),
        "new": (3 * (4 * 8 * 2 + 4 + 4 * 8 * 2), 0),
        "product": (0, 2 * 4 * 8 * 6),
        "sending": (4 * 6 * 2, 0),
        "received": (8 * 6 * 2, 0),
        "attention": (4 * 6 * 2 + 8 * 6 * 2 + 4 * 6, 0),
    }
