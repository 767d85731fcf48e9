// This text comes between a product's shader and the program of its epilogue, which `EpilogueProgram` explains.

void kiln_nest();

void run_nest() {
  share_stores();
  kiln_nest();
}

// The program counts the tiles row by row.
#undef WORKGROUP
#define WORKGROUP (corner.x / TILE_M * ((p.counts[1] + TILE_N - 1) / TILE_N) + corner.y / TILE_N)
// The math libraries may use these names.
#undef A
#undef B
