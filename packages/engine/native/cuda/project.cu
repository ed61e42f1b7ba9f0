// Matrices times the inputs of a decode window: outs[m][t, r] = row r of matrix m · x[t].
// Grid: one or two blocks for each multiprocessor, which the matrices share out. A block takes up
// to kTokens tokens of a packed matrix, and fewer of any other.

#include "project_rows.cuh"
#include "project_tiles.cuh"

namespace moraine {

template <int kTokens>
SHARED void project(const ProjectLaunch& a) {
  int m = 0;
  while (m + 1 < a.op.count && blockIdx.x >= a.tilings[m + 1].first_block) ++m;
  const ProjectWork work(a, m);
  if (work.tiling.parts > 0) {
    projectTiles<kTokens>(work, a.x);
  } else {
    projectRows<kTokens == 2 ? 1 : 4>(work, a.x);
  }
}

KERNEL(project_2, ProjectLaunch, kProjectThreads, 2) { project<2>(a); }
KERNEL(project_4, ProjectLaunch, kProjectThreads, 2) { project<4>(a); }
KERNEL(project_8, ProjectLaunch, kProjectThreads, 2) { project<8>(a); }

}  // namespace moraine
