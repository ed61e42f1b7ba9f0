// Two kernels in PTX, which the driver compiles, so that these tests need no nvcc.

export function testKernels(computeCapability: number): Uint8Array {
  const canOverlap = computeCapability >= 90;
  return new TextEncoder().encode(`.version 7.8
.target ${canOverlap ? "sm_90" : "sm_75"}
.address_size 64

.extern .shared .align 4 .b8 scratch[];

// data[i] += amount. It lets the next kernel start at once, so only the wait keeps them in order.
.visible .entry add(.param .u64 data, .param .u32 count, .param .u32 amount) {
  .reg .pred %past;
  .reg .u32 %i, %b, %width, %count, %amount, %value;
  .reg .u64 %at;
  ${canOverlap ? "griddepcontrol.launch_dependents; griddepcontrol.wait;" : ""}
  ld.param.u64 %at, [data];
  ld.param.u32 %count, [count];
  ld.param.u32 %amount, [amount];
  mov.u32 %i, %tid.x;
  mov.u32 %b, %ctaid.x;
  mov.u32 %width, %ntid.x;
  mad.lo.u32 %i, %b, %width, %i;
  setp.ge.u32 %past, %i, %count;
  @%past ret;
  mad.wide.u32 %at, %i, 4, %at;
  ld.global.u32 %value, [%at];
  add.u32 %value, %value, %amount;
  st.global.u32 [%at], %value;
  ret;
}

// Reverses count words, at least one, through dynamic shared memory. One thread.
.visible .entry reverse(.param .u64 data, .param .u32 count) {
  .reg .pred %more;
  .reg .u32 %bottom, %top, %end, %value;
  .reg .u64 %from, %to;
  ld.param.u64 %from, [data];
  mov.u64 %to, %from;
  mov.u32 %bottom, scratch;
  mov.u32 %top, %bottom;
  ld.param.u32 %end, [count];
  mad.lo.u32 %end, %end, 4, %bottom;
push:
  ld.global.u32 %value, [%from];
  st.shared.u32 [%top], %value;
  add.u64 %from, %from, 4;
  add.u32 %top, %top, 4;
  setp.lt.u32 %more, %top, %end;
  @%more bra push;
pop:
  sub.u32 %top, %top, 4;
  ld.shared.u32 %value, [%top];
  st.global.u32 [%to], %value;
  add.u64 %to, %to, 4;
  setp.gt.u32 %more, %top, %bottom;
  @%more bra pop;
  ret;
}`);
}
