// The operands of one MMA in the device's shape. For the KHR extension, the scope stands in for the matrix's use:
// see `make_matrices_khr` in spirv.hpp.
#define MatrixA fcoopmatNV<16, (COOPERATIVE_KHR != 0 ? 1 : gl_ScopeSubgroup), MMA_M, MMA_K>
#define MatrixB fcoopmatNV<16, (COOPERATIVE_KHR != 0 ? 2 : gl_ScopeSubgroup), MMA_K, MMA_N>
#define Accumulator fcoopmatNV<32, gl_ScopeSubgroup, MMA_M, MMA_N>
